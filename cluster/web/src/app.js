// The server renders every page. This script sends the token along, keeps pages up to date, and
// draws logs and usage. It never makes markup out of text.
"use strict";

const TOKEN = "drover.token";
const REFRESH_MS = 2000;
const LOG_CHARACTERS = 500_000;
const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const region = new URLSearchParams(location.search).get("region");
// Ends all that the page on show has under way.
let showing = new AbortController();

function markSignedIn() {
  root.classList.toggle("has-token", TOKEN in localStorage);
}

function inRegion(link) {
  const url = new URL(link, location);
  if (region) url.searchParams.set("region", region);
  return url;
}

function ask(link, options = {}, token = localStorage[TOKEN]) {
  return fetch(inRegion(link), { ...options, headers: token ? { "X-Nomad-Token": token } : {} });
}

async function fetchPage(link, options) {
  const answer = await ask(link, options);
  return [answer, new DOMParser().parseFromString(await answer.text(), "text/html")];
}

function complain(text) {
  Object.assign(one("#stale"), { textContent: text, hidden: !text });
}

// Shows the page at `link`, or what a form that is sent there gives.
async function visit(link, { body, replace } = {}) {
  try {
    const [answer, page] = await fetchPage(link, body && { method: "POST", body });
    const isNewPlace = !body || answer.redirected;
    if (!isNewPlace && page.querySelector("#why")) {
      complain(page.querySelector("#why").textContent);
      one("#stale").dataset.sticky = "";
      return scrollTo(0, 0);
    }
    if (isNewPlace) history[replace ? "replaceState" : "pushState"](null, "", inRegion(answer.url));
    const isSamePage = document.title === page.title;
    document.title = page.title;
    document.body.replaceWith(page.body);
    if (!isSamePage) scrollTo(0, 0);
    (one("[autofocus]") ?? one("main")).focus({ preventScroll: true });
    if (!isNewPlace) one("#result, .notice[role=alert]")?.scrollIntoView({ block: "nearest" });
    begin();
  } catch (error) {
    complain(`The agent does not answer: ${error.message}`);
  } finally {
    root.classList.remove("loading");
  }
}

// Changes only what differs, so that focus, selections and typed text stay.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if ("keep" in old.dataset && "keep" in fresh.dataset) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  before.forEach((child, at) => (after[at] ? morph(child, after[at]) : child.remove()));
  old.append(...after.slice(before.length));
}

async function keepFresh(signal) {
  for (let wait = REFRESH_MS; (await pause(wait), !signal.aborted); ) {
    if (document.hidden) continue;
    const began = performance.now();
    try {
      const [, page] = await fetchPage(location, { signal });
      const fresh = page.querySelector("[data-live]");
      if (!fresh) throw new Error(page.querySelector("#why")?.textContent);
      morph(one("[data-live]"), fresh);
      if (!("sticky" in one("#stale").dataset)) complain("");
    } catch (error) {
      if (!signal.aborted) complain(`This page is out of date: ${error.message}`);
    }
    // A page that is slow to make is asked for less often.
    wait = Math.max(REFRESH_MS, 20 * Math.min(performance.now() - began, 1000));
  }
}

async function followLog(pre, signal) {
  while (!signal.aborted) {
    try {
      const answer = await ask(`${pre.dataset.log}&follow=true&plain=true&origin=end&offset=50000`, { signal });
      if (!answer.ok) throw new Error(await answer.text());
      const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
      const text = new Text();
      pre.replaceChildren(text);
      for (let piece; !(piece = await reader.read()).done; ) {
        const isAtEnd = pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 20;
        text.appendData(piece.value.replace(/\x1b\[[0-9;]*m/g, ""));
        text.deleteData(0, Math.max(0, text.length - LOG_CHARACTERS));
        if (isAtEnd) pre.scrollTop = pre.scrollHeight;
      }
      return;
    } catch (error) {
      if (!signal.aborted) pre.textContent = `The log cannot be read yet: ${error.message}`;
      await pause(REFRESH_MS);
    }
  }
}

async function drawUsage(signal) {
  const samples = [];
  for (; !signal.aborted; await pause(1000)) {
    const graphs = one("[data-usage]");
    if (!graphs || document.hidden) continue;
    const answer = await ask(graphs.dataset.usage, { signal }).catch(() => null);
    const usage = answer?.ok && (await answer.json().catch(() => null))?.ResourceUsage;
    if (usage) samples.unshift([usage.CpuStats.TotalTicks, usage.MemoryStats.RSS / 2 ** 20]);
    samples.splice(61);
    graphs.querySelectorAll("figure").forEach((figure, which) => {
      const { unit, reserved } = figure.dataset;
      const values = samples.map((sample) => sample[which]);
      const top = 1.25 * Math.max(...values, 1);
      const points = values.map((value, age) => `${120 - 2 * age},${99 - (98 * value) / top}`).join(" ");
      figure.querySelector("polyline").setAttribute("points", points);
      figure.querySelector("polygon").setAttribute("points", `120,100 ${points} ${122 - 2 * values.length},100`);
      figure.querySelector("output").value = usage
        ? `${values[0].toFixed(0)} of ${reserved} ${unit}; ${Math.max(...values).toFixed(0)} at most in this minute`
        : "its node does not answer";
    });
  }
}

function begin() {
  showing.abort();
  showing = new AbortController();
  if (region) one("#region").textContent = region;
  if (one("[data-live]")) keepFresh(showing.signal);
  if (one("[data-log]")) {
    followLog(one("[data-log]"), showing.signal);
    drawUsage(showing.signal);
  }
}

async function signIn(token) {
  const answer = await ask("/v1/acl/token/self", {}, token).catch((error) => new Response(error.message, { status: 400 }));
  if (!answer.ok) return Object.assign(one("#why"), { textContent: await answer.text(), hidden: false });
  localStorage[TOKEN] = token;
  markSignedIn();
  visit(location.pathname === "/ui/sign-in" ? "/ui/jobs" : location, { replace: true });
}

async function start() {
  const url = new URL(location);
  const ticket = url.searchParams.get("ott");
  if (!ticket) return TOKEN in localStorage ? visit(url, { replace: true }) : begin();
  url.searchParams.delete("ott");
  const body = JSON.stringify({ OneTimeSecretID: ticket });
  const answer = await ask("/v1/acl/token/onetime/exchange", { method: "POST", body }, "");
  if (answer.ok) localStorage[TOKEN] = (await answer.json()).Token.SecretID;
  markSignedIn();
  await visit(url, { replace: true });
  if (!answer.ok) complain(`The one-time token does not work: ${await answer.text()}`);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (event.target.id === "sign-out") {
    delete localStorage[TOKEN];
    markSignedIn();
    visit("/ui/sign-in");
  } else if (isPlain && link?.origin === origin && link.pathname.startsWith("/ui/") && !link.hash) {
    event.preventDefault();
    visit(link.href);
  }
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  if (form.id === "sign-in") return signIn(one("#token").value.trim());
  const body = new URLSearchParams(new FormData(form, submitter));
  if (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm)) return;
  if (form.method === "post") visit(form.getAttribute("action"), { body });
  else visit(`?${body}`);
});

// A variable's form warns about a key as it is typed, and always has an empty item at its end.
addEventListener("input", ({ target }) => {
  const item = target.closest("[data-item]");
  if (!item) return;
  const key = item.querySelector("input").value;
  item.querySelector(".warning").textContent = /^[\p{Alphabetic}\p{N}_]*$/u.test(key)
    ? ""
    : `a template cannot name "${key}" with a dot; write {{ index . "${key}" }} there, or use only letters, digits and \`_\``;
  if (item.nextElementSibling.matches("[data-item]")) return;
  const blank = item.cloneNode(true);
  blank.querySelectorAll("input, textarea").forEach((field) => (field.value = ""));
  blank.querySelector(".warning").textContent = "";
  item.after(blank);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea") || !one("[type=search]")) return;
  event.preventDefault();
  one("[type=search]").focus();
});

addEventListener("popstate", () => location.hash || visit(location, { replace: true }));
addEventListener("DOMContentLoaded", start);
markSignedIn();
// The browser has asked for this page without the token, so it is asked for again.
root.classList.toggle("loading", TOKEN in localStorage || new URLSearchParams(location.search).has("ott"));
