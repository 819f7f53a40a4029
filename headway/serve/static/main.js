// Signs in, shows the screen that the address names, and says when the server cannot be reached.
import { connection, get, pause, poll, saveToken } from "./api.js";
import { showChat } from "./chat.js";
import { el, fill } from "./dom.js";
import { INBOX_LIMIT, showInbox } from "./inbox.js";
import { Outbox } from "./outbox.js";
import { showTimeline } from "./timeline.js";
import { showTurns } from "./turns.js";
import { showUsage } from "./usage.js";

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const banner = document.querySelector("#connection");
let app = null;
let screen = new AbortController();

/** The link that `headway serve` prints has the token after `#`. It is taken out of the address at once. */
function takeToken() {
  const token = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  saveToken(token);
  history.replaceState(null, "", location.pathname);
}

function showConnection() {
  banner.hidden = connection.state === "connected";
  if (connection.state !== "signed-out")
    return fill(banner, "The connection is lost, so this may be out of date. Reconnecting…");
  const token = el("input", {
    type: "password",
    ariaLabel: "Token",
    placeholder: "Token",
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    saveToken(token.value.trim());
    get("api/me").catch(() => Object.assign(token, { value: "", placeholder: "That token is not right" }));
  };
  fill(
    banner,
    "You are not signed in. Open the link that the server printed, sign in to your application, or enter a token.",
    el("form.actions", { onsubmit }, token, el("button.primary", {}, "Sign in")),
  );
}

function showScreen() {
  takeToken();
  if (!app) return;
  const [, given, id] = location.hash.split("/");
  const screens = {
    inbox: showInbox,
    chat: showChat,
    ...(app.me.operator && { turns: id ? showTimeline : showTurns, usage: showUsage }),
  };
  const name = Object.hasOwn(screens, given ?? "") ? given : app.me.operator ? "inbox" : "chat";
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  screen.abort();
  screen = new AbortController();
  main.scrollTop = 0;
  main.focus();
  screens[name](main, app, screen.signal, id && new URLSearchParams(`id=${id}`).get("id"));
}

/** The inbox is polled on every screen, for the count beside its name. That also notices a connection come back. */
function watchInbox() {
  const inbox = Object.assign(new EventTarget(), { turns: null });
  const count = document.querySelector("#count");
  poll(async () => {
    inbox.turns = await get(`api/inbox?limit=${INBOX_LIMIT}`);
    const { length } = inbox.turns;
    Object.assign(count, { hidden: !length, textContent: length === INBOX_LIMIT ? `${length}+` : length });
    document.title = length ? `(${count.textContent}) headway` : "headway";
    inbox.dispatchEvent(new Event("change"));
  }, 2000);
  return inbox;
}

takeToken();
connection.addEventListener("change", showConnection);
addEventListener("hashchange", showScreen);

let me;
while (!(me = await get("api/me").catch(() => null))) await pause(1000);
app = { me, outbox: new Outbox(me.id), inbox: watchInbox() };
document.querySelector("#who").textContent = me.id;
for (const link of nav.querySelectorAll("[data-operator]")) link.hidden = !me.operator;
nav.hidden = false;
showScreen();
