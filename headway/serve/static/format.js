// Puts statuses, times, amounts and a call's arguments in a form that people can read.
import { el } from "./dom.js";

export const STATUSES = {
  QUEUED: ["Queued", "calm"],
  RUNNING: ["Running", "active"],
  WAITING: ["Waiting", "calm"],
  AWAITING_APPROVAL: ["Needs approval", "warn"],
  AWAITING_INPUT: ["Has a question", "warn"],
  BLOCKED: ["Blocked", "bad"],
  ESCALATED: ["Escalated", "bad"],
  COMPLETED: ["Completed", "good"],
  CANCELLED: ["Cancelled", "calm"],
  FAILED: ["Failed", "bad"],
};

export const hasEnded = (turn) => ["COMPLETED", "CANCELLED", "FAILED"].includes(turn.status);
export const isAtWork = (turn) => ["QUEUED", "RUNNING"].includes(turn.status);
export const badge = (text, tone) => el(`span.badge.${tone}`, {}, text);
export const statusBadge = (status) => badge(...(STATUSES[status] ?? [status, "calm"]));
export const count = (number) => Math.round(number ?? 0).toLocaleString();
export const turnLink = (turnId) => `#/turns/${encodeURIComponent(turnId)}`;
export const chatLink = (conversationId) => `#/chat/${encodeURIComponent(conversationId)}`;

export function dollars(amount) {
  if (amount === null || amount === undefined) return "no known price";
  return `$${amount.toFixed(amount > 0 && amount < 1 ? 4 : 2)}`;
}

const UNITS = { day: 86400, hour: 3600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en");

function fromNow(instant) {
  const seconds = (new Date(instant) - Date.now()) / 1000;
  const unit = Object.keys(UNITS).find((name) => Math.abs(seconds) >= UNITS[name]);
  if (unit) return relative.format(Math.round(seconds / UNITS[unit]), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

export function time(instant) {
  return instant && el("time", { dateTime: instant, title: new Date(instant).toLocaleString() }, fromNow(instant));
}

setInterval(() => {
  for (const each of document.querySelectorAll("time")) each.textContent = fromNow(each.dateTime);
}, 20_000);

/** Spells out the characters that hide or reorder text, so that a reviewer reads what will really run. */
export function visible(text) {
  const hidden = /[\0-\x08\x0b-\x1f\x7f\u200b\u202a-\u202e\u2066-\u2069\ufeff]/g;
  return text.replace(hidden, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function argumentList(given) {
  const entries = Object.entries(given);
  if (!entries.length) return el("p.quiet", {}, "It has no arguments.");
  const rows = entries.map(([name, value]) => [el("dt", {}, visible(name)), el("dd", {}, visible(asText(value)))]);
  return el("dl.arguments", {}, rows);
}

function inBrief(given) {
  return Object.entries(given)
    .map(([name, value]) => `${name}: ${JSON.stringify(value)}`)
    .join(", ")
    .slice(0, 200);
}

/** The line that stands for a call while its fold is closed. */
export function callSummary(call, [label, tone]) {
  return el(
    "summary",
    {},
    el("code", {}, call.tool),
    el("span.brief", {}, inBrief(call.arguments)),
    badge(label, tone),
  );
}

export function verdict({ approved, by, reason }) {
  return el("p.quiet", {}, `${approved ? "Approved" : "Denied"} by ${by ?? "a person"}. ${reason ?? ""}`);
}
