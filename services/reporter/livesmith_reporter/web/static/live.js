// Keeps a page up to date. It changes only the nodes that differ, so that focus, selection, scrolling
// and typed text stay. When it cannot, the page says so.
"use strict";

const PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 15000;
const DEADLINE_MS = 10000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");
let position; // of the log, just before this page was last fetched
let currentAt = new Date();
let timer;
let isUpdating = false;

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
const keyOf = (node) => (isElement(node) && (node.getAttribute("id") ?? node.dataset.key)) || "";
const isSameKind = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

// For each fresh child, the old one that stands for it. Those that have not changed choose first.
function pairs(old, fresh) {
  const free = new Set(old.childNodes);
  const found = new Map();
  for (const fits of [(a, b) => a.isEqualNode(b), isSameKind]) {
    for (const child of fresh.childNodes) {
      if (found.has(child)) continue;
      for (const other of free) {
        if (!fits(other, child)) continue;
        found.set(child, other);
        free.delete(other);
        break;
      }
    }
  }
  return [found, free];
}

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!isElement(old)) {
    old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // the reader folds sections
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [found, gone] = pairs(old, fresh);
  for (const child of gone) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const kept = found.get(child);
    const isAhead = kept && next?.compareDocumentPosition(kept) & Node.DOCUMENT_POSITION_FOLLOWING;
    // An element that is moved loses its focus, so what stands before it is moved in its place.
    if (kept === next || (isAhead && isElement(kept))) next = kept.nextSibling;
    else old.insertBefore(kept ?? child, next);
    if (kept) morph(kept, child);
  }
}

// A form that has been typed in is never dropped, nor made to name another module than it did.
function setAsideTypedForms(fresh) {
  const named = (form) => [...form.querySelectorAll("[type=hidden]")].map((it) => it.value).join();
  const offered = [...fresh.querySelectorAll("form")].map(named);
  for (const field of main.querySelectorAll("form textarea")) {
    if (!field.value || offered.includes(named(field.form))) continue;
    const aside = document.getElementById("set-aside");
    aside.append(field.form);
    aside.hidden = false;
  }
}

class Unanswered extends Error {}

async function read(url) {
  const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(DEADLINE_MS) };
  const answer = await fetch(url, options);
  const text = await answer.text();
  if (answer.ok) return text;
  if (answer.status === 401) throw new Unanswered("You have been signed out.");
  const said = parsed(text).querySelector("[role=alert] b")?.textContent;
  throw new Unanswered(said ?? `The server answers with error ${answer.status}.`);
}

const parsed = (text) => new DOMParser().parseFromString(text, "text/html");

async function update() {
  const latest = await read(main.dataset.position);
  // Hosts fall silent and workers stop without any event, so such pages are fetched each time.
  if (latest === position && main.dataset.live !== "always") return;
  const page = parsed(await read(location.href));
  const fresh = page.querySelector("main");
  const focused = document.activeElement;
  setAsideTypedForms(fresh);
  morph(main, fresh);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  position = latest;
}

async function keepUp() {
  clearTimeout(timer);
  if (isUpdating || document.hidden) return;
  isUpdating = true;
  const began = new Date();
  try {
    await update();
    currentAt = began;
    stale.hidden = true;
  } catch (error) {
    const why = error instanceof Unanswered ? error.message : "The server does not answer.";
    const when = currentAt.toISOString().slice(0, 19).replace("T", " ");
    const said = `${why} This page shows how things stood at ${when} UTC.`;
    if (stale.firstElementChild.textContent !== said) stale.firstElementChild.textContent = said;
    stale.hidden = false;
  }
  isUpdating = false;
  // A page that is slow to make is asked for less often.
  const pause = Math.min(Math.max(PAUSE_MS, 5 * (Date.now() - began)), LONGEST_PAUSE_MS);
  timer = setTimeout(keepUp, pause);
}

document.addEventListener("visibilitychange", keepUp); // also after the browser's Back button
timer = setTimeout(keepUp, PAUSE_MS);
