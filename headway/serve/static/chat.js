// "Chat": the user's conversations, and one of them as it goes on.
import { conversationPath, get, poll, post, turnPath } from "./api.js";
import { Composer } from "./composer.js";
import { button, el, fill, followTheEnd, reconcile, setText } from "./dom.js";
import { Feed } from "./feed.js";
import { chatLink, hasEnded, isAtWork, statusBadge, time } from "./format.js";
import { newId } from "./outbox.js";
import { rowsOf } from "./transcript.js";

const LIST_PAGE = 50;
const MAX_LISTED = 200;

export function showChat(main, app, signal, conversationId) {
  const list = new ConversationList(app.me, signal);
  const chat = new Chat(app, conversationId, list, signal);
  const layout = el("div.chat", {}, list.element, chat.element);
  chat.onToggleList = () => layout.classList.toggle("listing");
  list.element.onclick = (event) => event.target.closest("a") && layout.classList.remove("listing");
  fill(main, layout);
  if (!matchMedia("(pointer: coarse)").matches) chat.composer.focus();
}

class ConversationList {
  currentId = null;
  #limit = LIST_PAGE;
  #links = el("div");
  #more = Object.assign(
    button("Show more", () => this.refresh((this.#limit += LIST_PAGE)), "subtle"),
    { hidden: true },
  );
  element = el(
    "nav.conversations",
    { ariaLabel: "Conversations" },
    el("a.button", { href: "#/chat" }, "New chat"),
    this.#links,
    this.#more,
  );

  constructor(me, signal) {
    this.me = me;
    poll(() => this.refresh(), 5000, signal);
  }

  async refresh() {
    const found = await get(`api/conversations?limit=${this.#limit}&owner=${encodeURIComponent(this.me.id)}`).catch(
      () => null,
    );
    if (!found) return;
    this.#more.hidden = found.length < this.#limit || this.#limit >= MAX_LISTED;
    reconcile(
      this.#links,
      found.map((each) => ({
        key: each.id,
        version: JSON.stringify([each.title, each.updated_at, each.open_turn?.status]),
        make: () =>
          el(
            "a",
            { href: chatLink(each.id) },
            el("span.title", { dir: "auto" }, each.title || "New chat"),
            el(
              "span.quiet",
              {},
              `${each.agent} · `,
              each.open_turn ? statusBadge(each.open_turn.status) : time(each.updated_at),
            ),
          ),
        update: (link) => (link.ariaCurrent = each.id === this.currentId ? "page" : null),
      })),
    );
  }
}

class Chat {
  #feed = null;
  #ids = []; // The conversation's id, and those of its earlier versions.
  #isDrawDue = false;
  #lastStatus = null;
  #title = el("h1", { dir: "auto" }, "New chat");
  #log = el("div.log", { role: "log" });

  constructor({ me, outbox }, conversationId, list, signal) {
    Object.assign(this, { me, outbox, list, signal });
    this.agents = el(
      "select",
      { ariaLabel: "Agent", onchange: () => this.#draw() },
      me.agents.map(({ name }) => el("option", {}, name)),
    );
    this.composer = new Composer(
      this.#draftKey(conversationId),
      (text, files) => this.#send(text, files),
      () => this.#stop(),
    );
    const scroller = el("div.scroller", {}, this.#log);
    this.goToTheEnd = followTheEnd(scroller, this.#log);
    this.element = el(
      "section.thread",
      {},
      el(
        "header",
        {},
        button("Chats", () => this.onToggleList(), "plain.narrow"),
        this.#title,
        this.agents,
      ),
      scroller,
      this.composer.element,
    );
    outbox.addEventListener("change", () => this.#drawSoon(), { signal });
    outbox.addEventListener("sent", () => this.refresh(), { signal });
    if (conversationId) this.#open(conversationId);
    this.#draw();
  }

  refresh = () => this.#feed?.refresh();

  /** With a text it edits the message, and without one it regenerates the answer. */
  async rewind(message, text) {
    const edit =
      text === undefined ? {} : { message: text, files: message.files.map(({ digest, name }) => ({ digest, name })) };
    await post(`${conversationPath(this.#feed.conversationId)}/rewind`, { message_id: message.message_id, ...edit });
    this.#feed.takeTheStream();
    await this.refresh();
    this.goToTheEnd();
    this.composer.focus();
  }

  #draftKey(conversationId) {
    return `headway draft ${JSON.stringify([this.me.id, conversationId ?? null])}`;
  }

  #open(conversationId) {
    this.#feed = new Feed(conversationId, () => this.#drawSoon(), this.signal);
    this.#noteId(conversationId);
  }

  #noteId(conversationId) {
    this.#ids.push(conversationId);
    this.list.currentId = conversationId;
    this.composer.draftKey = this.#draftKey(conversationId);
    history.replaceState(null, "", chatLink(conversationId));
  }

  #send(message, files) {
    if (!this.#feed) this.#open(`conv-${newId()}`);
    this.#feed.takeTheStream();
    this.outbox.add({ agent: this.agents.value, conversation_id: this.#feed.conversationId, message, files });
    this.goToTheEnd();
  }

  async #stop() {
    const { turns, outstanding } = this.#feed.history;
    const open = turns.filter((turn) => !hasEnded(turn)).reverse(); // The last first, so that no queued turn begins.
    for (const id of new Set([...open, ...outstanding].map((each) => each.turn_id)))
      await post(`${turnPath(id)}/cancel`);
    this.refresh();
  }

  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    setTimeout(() => {
      this.#isDrawDue = false;
      if (!this.signal.aborted) this.#draw();
    }, 30);
  }

  #draw() {
    const past = this.#feed?.history;
    const turns = past?.turns ?? [];
    if (past && !this.#ids.includes(this.#feed.conversationId)) this.#noteId(this.#feed.conversationId);
    if (past) this.outbox.settle(past);
    // A message would run with the operator's own context, so in another user's conversation they only decide.
    this.mayWrite = [undefined, null, this.me.id].includes(past?.owner);
    this.composer.element.hidden = !this.mayWrite;
    const rows = past ? rowsOf(past, this) : [];
    if (past?.has_earlier)
      rows.unshift({
        key: "earlier",
        make: () => button("Show earlier messages", () => this.#feed.loadEarlier(), "subtle"),
      });
    rows.push(...this.outbox.of(...this.#ids).map((entry) => this.#unsentRow(entry)));
    if (!rows.length && (past || !this.#feed))
      rows.push({ key: `welcome ${this.agents.value}`, make: () => this.#welcome() });
    reconcile(this.#log, rows);
    this.composer.canStop =
      turns.some((turn) => isAtWork(turn) || turn.status === "WAITING") || past?.outstanding.length > 0;
    if (turns.length) this.#drawHeader(past);
  }

  #drawHeader({ turns, owner }) {
    const { agent, status, turn_id } = turns.at(-1);
    if (![...this.agents.options].some((option) => option.value === agent)) this.agents.append(el("option", {}, agent));
    Object.assign(this.agents, { value: agent, disabled: true });
    const first = turns[0].queued_message ?? turns[0].items.find((item) => item.kind === "user");
    const whose = owner === this.me.id ? "" : `${owner ?? "No owner"}: `;
    setText(this.#title, whose + (first?.text.slice(0, 200) || "Chat"));
    if (this.#lastStatus !== turn_id + status) this.list.refresh();
    this.#lastStatus = turn_id + status;
  }

  #welcome() {
    const { name, description } = this.me.agents.find((agent) => agent.name === this.agents.value);
    return el("div.empty", {}, el("h2", {}, `Talk to ${name}`), el("p", {}, description));
  }

  #unsentRow(entry) {
    const takeBack = () => {
      this.composer.takeBack(entry.body.message);
      this.outbox.remove(entry);
    };
    const make = () =>
      el(
        "article.user.unsent",
        { ariaLabel: "You" },
        el("div.bubble", { dir: "auto" }, entry.body.message || "(files)"),
        entry.problem
          ? el(
              "p.problem",
              { role: "alert" },
              `Not sent. ${entry.problem} `,
              button("Move it to the message box", takeBack, "subtle"),
            )
          : el("p.quiet", {}, entry.isSent ? "Sent" : "Sending…"),
      );
    return { key: entry.body.message_id, version: `${entry.isSent} ${entry.problem}`, make };
  }
}
