// Keeps a conversation's history up to date.
//
// Text and reasoning are added as they stream. Any other event makes the feed load the latest turns again, so the page
// never has to work out for itself what an event means.
import { Problem, conversationPath, follow, get, pause } from "./api.js";

const PAGE_TURNS = 30;
const LATEST_TURNS = 5;
const POLL_MILLISECONDS = 1500;
const UNSEEN = ["request", "response", "progress", "summary"];

// A browser opens only six connections to a host, so only the tab that was used last holds a stream. The others poll.
const tabs = new BroadcastChannel("headway stream");

export class Feed {
  /** `history` is null until it has loaded, and has no turns while the conversation does not exist. */
  history = null;
  #words = []; // The text and reasoning events that the history may lack.
  #loading = null;
  #isStale = false;
  #mayStream = true;
  #stream = null;

  constructor(conversationId, onChange, signal) {
    this.conversationId = conversationId;
    this.onChange = onChange;
    this.signal = signal;
    tabs.addEventListener("message", () => this.#giveUpTheStream(), { signal });
    addEventListener("focus", () => this.takeTheStream(), { signal });
    addEventListener("online", () => this.#stream?.abort(), { signal });
    signal.addEventListener("abort", () => this.#stream?.abort());
    this.takeTheStream();
    this.#run();
  }

  takeTheStream() {
    this.#mayStream = true;
    tabs.postMessage("taken");
  }

  /** Loads the latest turns. Calls that come meanwhile share one more load. */
  refresh() {
    this.#isStale = true;
    this.#loading ??= this.#loadWhileStale().finally(() => (this.#loading = null));
    return this.#loading;
  }

  async loadEarlier() {
    const before = encodeURIComponent(this.history.turns[0].turn_id);
    const page = await get(`${conversationPath(this.conversationId)}/messages?limit=${PAGE_TURNS}&before=${before}`);
    const known = new Set(this.history.turns.map((turn) => turn.turn_id));
    this.history.turns.unshift(...page.turns.filter((turn) => !known.has(turn.turn_id)));
    this.history.has_earlier = page.has_earlier;
    this.onChange();
  }

  #giveUpTheStream() {
    this.#mayStream = false;
    this.#stream?.abort();
  }

  async #run() {
    while (!this.signal.aborted) {
      await this.refresh();
      if (this.#mayStream && this.history?.last_event !== undefined && !this.signal.aborted) await this.#follow();
      await Promise.race([pause(POLL_MILLISECONDS), new Promise((resolve) => (this.#wake = resolve))]);
    }
  }

  #wake = () => {};

  async #follow() {
    this.#stream = new AbortController();
    this.#words = [];
    const path = `${conversationPath(this.conversationId)}/events?after=${this.history.last_event}`;
    // However the stream ends, the next round loads the history and follows on from there.
    await follow(path, (event) => this.#take(event), this.#stream.signal).catch(() => {});
  }

  #take(event) {
    if (event.kind === "text" || event.kind === "reasoning") {
      this.#words.push(event);
      this.#add(event);
      this.onChange();
    } else if (!UNSEEN.includes(event.kind)) {
      this.refresh();
    }
  }

  #add({ number, kind, data, turn_id }) {
    const turn = this.history.turns.find((each) => each.turn_id === turn_id);
    if (!turn || number <= this.history.last_event) return;
    let reply = turn.items.find((item) => item.kind === "assistant" && item.message_id === data.request);
    if (!reply) {
      reply = { kind: "assistant", message_id: data.request, text: "", reasoning: "", calls: [], state: "streaming" };
      turn.items.push(reply);
    }
    if (reply.state === "streaming") reply[kind] += data.text;
  }

  async #loadWhileStale() {
    while (this.#isStale && !this.signal.aborted) {
      this.#isStale = false;
      try {
        await this.#load();
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        if (error.isPassing || error.status === 500) return this.#stream?.abort(); // The next round tries again.
        this.history = { turns: [], outstanding: [] };
      }
      if (!this.signal.aborted) this.onChange();
    }
  }

  async #load() {
    const path = `${conversationPath(this.conversationId)}/messages?limit=`;
    const had = this.history?.turns ?? [];
    let latest = await get(path + (had.length ? LATEST_TURNS : PAGE_TURNS));
    const overlap = had.findIndex((turn) => turn.turn_id === latest.turns[0]?.turn_id);
    const earlier = had.slice(0, Math.max(overlap, 0));
    if (overlap >= 0 && earlier.every((turn) => turn.ended_at)) {
      latest = { ...latest, turns: [...earlier, ...latest.turns], has_earlier: this.history.has_earlier };
    } else if (had.length && latest.has_earlier) {
      latest = await get(path + PAGE_TURNS);
    }
    const hadBegun = this.history?.last_event !== undefined;
    this.history = latest;
    this.#words = this.#words.filter((event) => event.number > latest.last_event);
    this.#words.forEach((event) => this.#add(event));
    // An edit or a regenerate has replaced the conversation, or its first message has just begun it.
    if (latest.conversation_id !== this.conversationId || !hadBegun) {
      this.conversationId = latest.conversation_id;
      this.#stream?.abort();
      setTimeout(() => this.#wake());
    }
  }
}
