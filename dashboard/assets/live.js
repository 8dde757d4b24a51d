// Keeps the parts of a page that are marked data-live up to date. The server draws
// them; everything else works without this script.
"use strict";

const interval = 2000;
const patience = 30000;
const trouble = document.getElementById("trouble");
let updatedAt = new Date();
let pressed = false;

// A part is left alone while it is being clicked or its text is selected.
function inUse(part) {
  const selection = getSelection();
  return pressed || (!selection.isCollapsed && selection.containsNode(part, true));
}

function update(part, fresh) {
  if (!fresh || fresh.innerHTML === part.innerHTML || inUse(part)) return;
  const target = (control) => control.getAttribute("href") ?? control.form?.getAttribute("action");
  const focused = part.contains(document.activeElement) && target(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  if (focused) {
    [...part.querySelectorAll("a, button")].find((control) => target(control) === focused)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  // An address typed with a password in it cannot be fetched as it is.
  const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(patience) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !page.querySelector("[data-live]")) {
    throw new Error(page.getElementById("cause")?.textContent ?? `the server answered ${response.status}`);
  }
  for (const part of document.querySelectorAll("[data-live]")) update(part, page.getElementById(part.id));
}

async function follow() {
  const began = performance.now();
  if (!document.hidden) {
    try {
      await refresh();
      updatedAt = new Date();
      trouble.hidden = true;
    } catch (error) {
      trouble.textContent = `Not updated since ${updatedAt.toLocaleTimeString()}: ${error.message}`;
      trouble.hidden = false;
    }
  }
  setTimeout(follow, Math.max(interval, 4 * (performance.now() - began)));
}

if (document.querySelector("[data-live]")) setTimeout(follow, interval);

addEventListener("pointerdown", () => { pressed = true; });
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => { pressed = false; });

addEventListener("submit", (event) => {
  const question = event.target.dataset.question;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("change", (event) => {
  if (event.target.matches(".filters select, .filters [type=checkbox]")) event.target.form.requestSubmit();
});
