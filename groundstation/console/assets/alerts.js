// One line of fixed height, so that nothing moves under the operator's finger when a warning comes.
import { feed } from "/assets/feed.js";

export default {
  template: `
    <div class="alerts" role="alert">
      <div v-if="feed.staleFor" class="alert lost offline">✕ No answer from the station for {{ feed.staleFor }} s: nothing here is current</div>
      <template v-else-if="feed.frame.chosen">
        <div v-if="shown.length > 1" class="count">{{ shown.length }} alerts</div>
        <div v-for="alert in shown" :key="alert.key" class="alert" :class="alert.state">
          <button @click="choose(alert.node)">{{ alert.state === "lost" ? "✕" : "!" }} {{ alert.text }}</button>
          <button v-if="alert.state !== 'warned' && alert.key !== 'blind'" class="dismiss" @click="dismiss(alert.key)">Seen</button>
        </div>
        <div v-if="!shown.length" class="calm">{{ feed.frame.alerts.length ? "No new warnings" : "No warnings" }}</div>
      </template>
    </div>`,
  data: () => ({ dismissed: JSON.parse(sessionStorage.dismissed ?? "[]") }),
  computed: {
    feed: () => feed,
    shown() {
      return feed.frame.alerts.filter((alert) => !this.dismissed.includes(alert.key));
    },
  },
  watch: {
    // A trouble that ends and comes back is news again.
    "feed.frame"({ alerts }) {
      const lasting = this.dismissed.filter((key) => alerts.some((alert) => alert.key === key));
      if (lasting.length < this.dismissed.length) this.dismissed = lasting;
    },
    dismissed: (keys) => (sessionStorage.dismissed = JSON.stringify(keys)),
  },
  methods: {
    dismiss(key) {
      this.dismissed = [...this.dismissed, key];
    },
    choose(node) {
      if (node === null) return;
      if (feed.whole) feed.chosen = [node];
      else location.href = `/#${node}`;
    },
  },
};
