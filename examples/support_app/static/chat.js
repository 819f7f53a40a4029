// The customers' page. It shows only what was said, and borrows the rest from the modules of headway's own page.
const borrowed = (name) => import(new URL(`agent/static/${name}.js`, location.href));
const [
  { connection, conversationPath, post, turnPath },
  { Composer },
  { button, el, followTheEnd, reconcile },
  { Feed },
  { Outbox },
] = await Promise.all(["api", "composer", "dom", "feed", "outbox"].map(borrowed));

const STUCK = "This needs a colleague, who has been told. You can wait, or send a new message.";
const STATES = {
  QUEUED: "Working on it…",
  RUNNING: "Working on it…",
  AWAITING_APPROVAL: "A colleague is reviewing this. A new message takes it back from review.",
  AWAITING_INPUT: "Waiting for your answer.",
  BLOCKED: STUCK,
  ESCALATED: STUCK,
  FAILED: "That did not work. Please send it again.",
};
const TROUBLES = {
  lost: "The connection is lost. What you write is kept, and is sent when it comes back.",
  "signed-out": "You are signed out. Please reload the page.",
};

const log = document.querySelector("#log");
const conversation = log.dataset.conversation;
const goToTheEnd = followTheEnd(log.parentElement, log);
const feed = new Feed(conversation, draw, new AbortController().signal);
const outbox = new Outbox(conversation);
const composer = new Composer(`draft ${conversation}`, send, stop);
document.querySelector("footer").append(composer.element);
outbox.addEventListener("change", draw);
outbox.addEventListener("sent", () => feed.refresh());
connection.addEventListener("change", draw);
draw();

function send(message, files) {
  feed.takeTheStream();
  outbox.add({ agent: "support", conversation_id: conversation, message, files });
  goToTheEnd();
}

function stop() {
  return post(`${turnPath(feed.history.turns.at(-1).turn_id)}/cancel`);
}

function draw() {
  if (feed.history) outbox.settle(feed.history);
  const turns = feed.history?.turns ?? [];
  reconcile(log, [...turns.flatMap(rowsOf), ...outbox.of(conversation).map(unsentRow)]);
  composer.canStop = turns.at(-1)?.status === "RUNNING";
  document.querySelector("#state").textContent = TROUBLES[connection.state] ?? STATES[turns.at(-1)?.status] ?? "";
}

function rowsOf(turn) {
  const said = (turn.queued_message ? [turn.queued_message] : turn.items).flatMap((item) => {
    if (item.kind === "user") return [["customer", item.text, item.files]];
    if (item.kind !== "assistant") return [];
    const questions = item.calls.filter((call) => call.tool === "ask_user").map((call) => call.arguments.question);
    return [item.text, ...questions].filter(Boolean).map((text) => ["agent", text, []]);
  });
  return said.map(([who, text, files], place) => ({
    key: `${turn.turn_id} ${place}`,
    version: text,
    make: () => el(`p.${who}`, {}, text, files.map(fileOf)),
  }));
}

function fileOf({ digest, media_type, name }) {
  const address = `agent/${conversationPath(conversation)}/files/${digest}`;
  if (media_type.startsWith("image/")) return el("img", { src: address, alt: "Your picture" });
  return el("a", { href: address, download: name }, name);
}

function unsentRow(entry) {
  const takeBack = () => {
    composer.takeBack(entry.body.message);
    outbox.remove(entry);
  };
  const problem =
    entry.problem &&
    el("span.problem", { role: "alert" }, entry.problem, button("Move it to the message box", takeBack));
  return {
    key: entry.body.message_id,
    version: entry.problem,
    make: () => el("p.customer.unsent", {}, entry.body.message, problem),
  };
}
