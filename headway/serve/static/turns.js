// "Turns": the latest turns of all users.
import { get, poll } from "./api.js";
import { button, el, fill, reconcile } from "./dom.js";
import { STATUSES, count, dollars, statusBadge, time, turnLink } from "./format.js";

const PAGE = 50;

export function showTurns(main, _, signal) {
  let offset = 0;
  const choices = Object.entries(STATUSES).map(([value, [text]]) => el("option", { value }, text));
  const status = el(
    "select",
    { ariaLabel: "Status", onchange: () => goTo(0) },
    el("option", { value: "" }, "Any status"),
    choices,
  );
  const list = el("div.rows");
  const empty = el("p.empty", { hidden: true }, "There is no such turn.");
  const previous = button("Previous", () => goTo(offset - PAGE));
  const next = button("Next", () => goTo(offset + PAGE));
  const pages = el("div.actions", { hidden: true }, previous, next);
  fill(main, el("section.page", {}, el("header.heading", {}, el("h1", {}, "Turns"), status), empty, list, pages));

  const path = () => `api/turns?limit=${PAGE}&offset=${offset}${status.value && `&status=${status.value}`}`;

  async function draw() {
    const asked = path();
    const turns = await get(asked);
    if (asked !== path()) return;
    reconcile(
      list,
      turns.map((turn) => ({ key: turn.turn_id, version: `${turn.revision} ${turn.status}`, make: () => rowOf(turn) })),
    );
    empty.hidden = turns.length > 0;
    previous.disabled = offset === 0;
    next.disabled = turns.length < PAGE;
    pages.hidden = previous.disabled && next.disabled;
  }

  function goTo(place) {
    offset = place;
    draw().catch(() => {}); // The banner says why, and the next poll tries again.
  }

  poll(draw, 10_000, signal); // This list comes from Temporal, whose listings are rationed.
}

function rowOf(turn) {
  return el(
    "a.row",
    { href: turnLink(turn.turn_id) },
    el("span.status", {}, statusBadge(turn.status)),
    el("span.grow", {}, el("strong", {}, turn.agent), turn.owner && ` for ${turn.owner}`),
    el(
      "span.quiet",
      {},
      `${count(turn.usage.steps)} ${turn.usage.steps === 1 ? "step" : "steps"} · ${dollars(turn.usage.cost_usd)} · `,
      time(turn.started_at),
    ),
  );
}
