// Keeps a page live, and sends its forms without leaving it, so that nothing typed is ever lost.

const POLL_MS = 3000;
const UNREACHABLE = "relay-pg did not answer. Check that it is still running.";
const $ = (selector) => document.querySelector(selector);

// Not node.id, which in a form is the field of that name.
const key = (node) => node.getAttribute?.("id");

/** Make `old`'s children look like `fresh`'s, keeping focus, selection and open <details>. */
export function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map(key));
  const drop = (node) => key(node) && !ids.has(key(node)) && node.remove();
  // Spaces between rows would shift every row's position when one comes or goes.
  const keyed = wanted.some(key);
  const matters = (node) => !keyed || node.nodeType !== Node.TEXT_NODE || node.data.trim();
  [...old.childNodes].forEach((node) => (matters(node) ? drop(node) : node.remove()));
  const nodes = wanted.filter(matters);
  nodes.forEach((node, index) => {
    const here = old.childNodes[index];
    if (here?.nodeName !== node.nodeName || key(here) !== key(node)) {
      old.insertBefore(node, here ?? null);
    } else if (node.nodeType !== Node.ELEMENT_NODE) {
      if (here.data !== node.data) here.data = node.data;
    } else if (!here.isEqualNode(node)) {
      for (const name of new Set([...here.getAttributeNames(), ...node.getAttributeNames()])) {
        if (node.hasAttribute(name)) here.setAttribute(name, node.getAttribute(name));
        else if (name !== "open") here.removeAttribute(name);
      }
      morph(here, node);
    }
  });
  while (old.childNodes.length > nodes.length) old.lastChild.remove();
}

export const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");

/** POST fields, and resolve to the server's answer with `ok` added. It never rejects. */
export async function post(url, fields) {
  try {
    const body = new URLSearchParams(fields);
    const send = () => fetch(url, { method: "POST", headers: { Accept: "application/json" }, body });
    let response = await send();
    if (response.status === 403) {
      // After signing in again in another tab, this one holds the old session's CSRF token.
      const page = parseHtml(await (await fetch(location.href)).text());
      body.set("csrf", page.querySelector("[name=csrf]")?.value ?? body.get("csrf"));
      response = await send();
    }
    return { ...(await response.json()), ok: response.ok };
  } catch {
    return { ok: false, message: UNREACHABLE };
  }
}

/** Call `action` once input has paused. */
export function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 150);
  };
}

function toast(message, ok = true) {
  const note = document.createElement("p");
  note.className = ok ? "toast" : "toast bad";
  note.textContent = message;
  $("#toasts").replaceChildren(note);
  setTimeout(() => note.remove(), ok ? 4000 : 12000);
}

let latest = 0;
let timer;

async function refresh() {
  const mine = ++latest;
  clearTimeout(timer);
  let page = null;
  let problem = UNREACHABLE;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    page = parseHtml(await response.text());
    problem = response.ok ? "" : page.getElementById("reason").textContent;
  } catch {
    // The problem stands.
  }
  if (mine !== latest) return;
  $("#stale").hidden = !problem;
  $("#stale span").textContent = problem && `This page is out of date. ${problem}`;
  if (!problem) {
    for (const region of document.querySelectorAll("[data-live]")) {
      morph(region, page.getElementById(region.id));
    }
  }
  timer = setTimeout(poll, POLL_MS);
}

const poll = () => document.hidden || refresh();

if ($("main [data-live]")) {
  timer = setTimeout(poll, POLL_MS);
  document.addEventListener("visibilitychange", poll);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  if (form.method !== "post" || form.ariaBusy) return;
  form.ariaBusy = "true";
  const answer = await post(form.action, new FormData(form));
  form.closest("dialog")?.close();
  const shown = !form.dispatchEvent(new CustomEvent("answer", { detail: answer, cancelable: true }));
  if (answer.go) {
    sessionStorage.setItem("toast", answer.message);
    location.assign(answer.go);
  } else if (!shown) {
    toast(answer.message, answer.ok);
    await refresh();
  }
  form.ariaBusy = null;
});

document.addEventListener("click", ({ target }) => {
  const name = target.closest("[data-delete]")?.dataset.delete;
  if (name === undefined) return;
  $("#confirm [name=name]").value = $("#confirm [data-name]").textContent = name;
  $("#confirm").showModal();
});

for (const form of document.querySelectorAll("[data-filter]")) {
  const apply = () => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    refresh();
  };
  form.addEventListener("input", debounced(apply));
}

document.addEventListener("keydown", (event) => {
  const search = $("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  search.select();
  search.focus();
});

if (sessionStorage.toast) {
  toast(sessionStorage.toast);
  sessionStorage.removeItem("toast");
}
