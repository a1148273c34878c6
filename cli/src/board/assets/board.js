// Keeps a page fresh, and sends its forms without losing what was typed. The pages work without it.

const POLL_MS = 1500;
const FOCUSABLE = "a, button, summary, input, textarea, select, [tabindex]";

/** What the server last sent for each region, by its id. @type {Map<string, string>} */
const sent = new Map();
/** Counts changes, so that a slow poll cannot undo what an action has shown. */
let version = 0;

/** @param {number} seconds */
function span(seconds) {
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

function tellTimes() {
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const seconds = Math.max(0, Math.floor((Date.now() - at.getTime()) / 1000));
    const past = seconds < 60 ? "just now" : `${span(seconds)} ago`;
    const words = "since" in time.dataset ? span(seconds) : past;
    if (time.textContent !== words) time.textContent = words;
    time.title ||= at.toLocaleString();
  }
}

/**
 * Keeps what was typed, what was opened, and where the keyboard was.
 * @param {Element} old
 * @param {Element} fresh
 */
function replaceRegion(old, fresh) {
  const focusable = [...old.querySelectorAll(FOCUSABLE)];
  const focused = focusable.find((element) => element === document.activeElement);
  for (const before of old.querySelectorAll("textarea[id], details[id]")) {
    const after = fresh.querySelector(`#${CSS.escape(before.id)}`);
    if (before instanceof HTMLTextAreaElement && after instanceof HTMLTextAreaElement) {
      after.value = before.value;
    }
    if (before instanceof HTMLDetailsElement && after instanceof HTMLDetailsElement) {
      after.open = before.open;
    }
  }
  // A refusal often comes of the very change that replaces its form.
  const refusal = old.querySelector("form .problem:not(:empty)");
  if (refusal) fresh.prepend(refusal);
  old.replaceWith(fresh);
  // Never a neighbour in its place: the next key could then press Cancel.
  const isSame = (/** @type {Element} */ element) =>
    ["id", "href", "value"].every((name) =>
      element.getAttribute(name) === focused?.getAttribute(name)
    ) &&
    element.tagName === focused?.tagName;
  const twin = [...fresh.querySelectorAll(FOCUSABLE)].find(isSame);
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/** @param {Document} page */
function show(page) {
  const selection = getSelection();
  let isBehind = false;
  for (const fresh of page.querySelectorAll(".region")) {
    const old = document.getElementById(fresh.id);
    if (!old || sent.get(fresh.id) === fresh.innerHTML) continue;
    // Someone is about to copy from it.
    if (selection?.toString() && old.contains(selection.anchorNode)) {
      isBehind = true;
      continue;
    }
    sent.set(fresh.id, fresh.innerHTML);
    replaceRegion(old, fresh);
  }
  document.title = page.title;
  document.body.toggleAttribute("data-live", isBehind || "live" in page.body.dataset);
  tellTimes();
}

/** @param {Response} response */
async function read(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** @param {Response} response @param {Document} page */
function complaint(response, page) {
  if (
    response.status === 401 && !location.pathname.endsWith("/sign-in") &&
    !document.querySelector("[name=token]")
  ) {
    return "You are signed out. Sign in again in another tab, and this page will carry on.";
  }
  return page.getElementById("problem")?.textContent || `The server answered ${response.status}.`;
}

/** @returns {Promise<string>} What is wrong, if anything is. */
async function refresh() {
  const before = version;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
    const page = await read(response);
    if (!response.ok) return `This page is out of date. ${complaint(response, page)}`;
    if (before !== version) return "";
    // A log that is followed moves on to its next stretch.
    if (response.redirected) history.replaceState(null, "", response.url);
    show(page);
    return "";
  } catch {
    return "This page is out of date: the server does not answer. Trying again…";
  }
}

async function poll() {
  const banner = document.getElementById("offline");
  if (banner && "live" in document.body.dataset && !document.hidden) {
    const trouble = await refresh();
    if (banner.textContent !== trouble) banner.textContent = trouble;
  }
  tellTimes();
  setTimeout(poll, POLL_MS);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<string>} Why it was refused, if it was.
 */
async function send(form, button) {
  const fields = [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);
  try {
    const response = await fetch(form.action, {
      method: "POST",
      body: new URLSearchParams(fields),
    });
    const page = await read(response);
    if (!response.redirected) return complaint(response, page);
    version += 1;
    if (response.url === location.href && sent.size > 0) {
      form.reset();
      form.closest("details")?.removeAttribute("open");
      show(page);
    } else {
      location.assign(response.url);
    }
    return "";
  } catch {
    return "The server did not answer. It may still have acted, so look before you try again.";
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  const alert = form instanceof HTMLFormElement && form.querySelector(".problem");
  if (!(form instanceof HTMLFormElement) || !alert) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (button?.dataset.confirm && !confirm(button.dataset.confirm))) {
    return;
  }
  form.ariaBusy = "true";
  alert.textContent = "";
  alert.textContent = await send(form, button);
  form.ariaBusy = "false";
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element &&
    event.target.matches("input, textarea, select");
  const search = document.getElementById("search");
  if (event.key === "/" && !isTyping && search) {
    event.preventDefault();
    search.focus();
  }
});

for (const region of document.querySelectorAll(".region")) sent.set(region.id, region.innerHTML);
tellTimes();
setTimeout(poll, POLL_MS);
