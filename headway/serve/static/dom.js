// Builds and updates elements. Strings always become text nodes, so no one's words are ever read as markup.

/** Makes an element. The tag may have classes, as in "p.quiet". Children that are null or false are left out. */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function button(text, onclick, kind = "plain") {
  return el(`button.${kind}`, { type: "button", onclick }, text);
}

/** Runs `action` on one key. It is a listener, since an `onkeydown` that returns false would swallow every other key. */
export function onKey(element, key, action) {
  element.addEventListener("keydown", (event) => {
    if (event.key !== key || event.isComposing) return;
    event.preventDefault();
    action();
  });
}

/** Keeps what is typed in a field for as long as the tab is open. Gives a function that forgets it. */
export function keepDraft(field, name) {
  const key = `headway field ${name}`;
  field.value = sessionStorage.getItem(key) ?? field.value;
  field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
  return () => sessionStorage.removeItem(key);
}

/**
 * Makes an element's children match `rows`, and leaves alone those that have not changed. That keeps the reader's
 * focus, selection, open folds and half-typed text. A row has a `key`, a `make` function, and either a `version`,
 * whose change makes the element anew, or an `update` function of the element.
 */
export function reconcile(parent, rows) {
  const old = new Map([...parent.children].map((child) => [child.rowKey, child]));
  const wanted = rows.map(({ key, version, make, update }) => {
    const kept = old.get(key);
    const element = kept && kept.rowVersion === version ? kept : make();
    update?.(element);
    return Object.assign(element, { rowKey: key, rowVersion: version });
  });
  const stays = new Set(wanted);
  for (const child of [...parent.children]) if (!stays.has(child)) child.remove();
  wanted.forEach((element, place) => {
    if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
  });
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Keeps the end of `content` in view as it grows, until the reader scrolls up. Gives a function that goes back. */
export function followTheEnd(scroller, content) {
  let isFollowing = true;
  let lastTop = 0;
  const notePosition = () => {
    const isAtTheEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    if (isAtTheEnd || scroller.scrollTop < lastTop) isFollowing = isAtTheEnd;
    lastTop = scroller.scrollTop;
  };
  const goToTheEnd = () => {
    isFollowing = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  };
  scroller.addEventListener("scroll", notePosition);
  const observer = new ResizeObserver(() => {
    notePosition();
    if (isFollowing) goToTheEnd();
  });
  observer.observe(content);
  observer.observe(scroller);
  return goToTheEnd;
}
