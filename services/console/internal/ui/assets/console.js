// The console's only script. Pages work without it; it adds live updates, chart read-outs, the theme switch and keys.
// It writes text only through textContent and by adopting nodes that the server rendered.
"use strict";

const root = document.documentElement;
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

// Theme. The script runs before the body is drawn, so a stored choice never flashes.

function stored(key, value) {
  try {
    if (value) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return null; // storage is switched off
  }
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  stored("gpuyard-theme", root.dataset.theme);
}

if (stored("gpuyard-theme")) root.dataset.theme = stored("gpuyard-theme");
root.classList.add("scripted");
document.cookie = `gpuyard_zone=${zone}; path=/; max-age=31536000; samesite=lax`;

// Live updates: fetch this page again and patch what changed, so that focus, scrolling and typing survive.

let timer, paused = false, updatedAt = new Date();

function patch(old, next) {
  if (old.nodeName !== next.nodeName) return old.replaceWith(next);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.matches("details[open], form:focus-within") || old.isEqualNode(next)) return;
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const olds = [...old.childNodes], nexts = [...next.childNodes];
  nexts.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
  olds.slice(nexts.length).forEach((child) => child.remove());
}

function showLive(state, text) {
  root.dataset.live = state;
  const label = document.querySelector("#live span");
  if (label && label.textContent !== text) label.textContent = text;
}

// A slow page waits longer, so that an open tab keeps the server busy a tenth of the time at most.
function schedule(tookMS = 0) {
  clearTimeout(timer);
  const seconds = Number(document.querySelector("main")?.dataset.refresh);
  if (seconds && !paused) timer = setTimeout(refresh, Math.max(seconds * 1000, Math.min(9 * tookMS, 120000)));
}

function refresh() {
  if (document.hidden || drag || !getSelection().isCollapsed) return schedule();
  const request = new XMLHttpRequest(); // unlike fetch, it parses HTML with no string sink, which the page's policy forbids
  request.open("GET", location.href);
  request.responseType = "document";
  request.timeout = 30000;
  const began = Date.now();
  request.onloadend = () => {
    if (request.status === 401) return location.reload();
    if (!paused) apply(request.status === 200 && request.response?.querySelector("main"));
    schedule(request.status === 200 ? Date.now() - began : 0);
  };
  request.send();
}

function apply(main) {
  if (!main) return timer && showLive("off", `Stale since ${updatedAt.toLocaleTimeString([], { hourCycle: "h23" })}`);
  document.title = main.ownerDocument.title;
  patch(document.querySelector("main"), main);
  updatedAt = new Date();
  showLive("on", "Live");
}

function switchLive() {
  paused = !paused;
  showLive(paused ? "paused" : "on", paused ? "Paused" : "Live");
  clearTimeout(timer);
  if (!paused) refresh();
}

// Chart read-outs, by pointer or arrow keys. Dragging across a chart opens that range.

let drag = null, cursor = null;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

const tip = element("div", "tip"), hair = element("div", "hair");
tip.role = "status";

function readoutRows(data, step) {
  const start = data.from + step * data.step;
  const when = new Date(start).toLocaleString("en-US", {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
    second: data.step < 60000 ? "2-digit" : undefined, timeZone: document.querySelector("main").dataset.zone,
  });
  const rows = [element("div", "tip-time", when)];
  for (const series of data.series) {
    const row = element("div", "tip-row");
    row.append(element("i", `swatch ${series.style}`), element("span", "", series.name), element("b", "", series.values.split("|")[step] || "–"));
    rows.push(row);
  }
  const near = (data.marks ?? []).filter((mark) => Math.abs(mark.at - start - data.step / 2) <= 1.5 * data.step);
  return rows.concat(near.slice(0, 4).map((mark) => element("div", `tip-mark ${mark.kind}`, mark.label)));
}

function showReadout(plot, step) {
  const data = JSON.parse(plot.dataset.readout), box = plot.getBoundingClientRect();
  step = Math.max(0, Math.min(step(data), Math.ceil((data.to - data.from) / data.step) - 1));
  cursor = { plot, step };
  const x = box.left + box.width * Math.min(1, ((step + 0.5) * data.step) / (data.to - data.from));
  const from = drag ? Math.min(drag.x, x) : x, width = drag ? Math.abs(drag.x - x) : 0;
  tip.replaceChildren(...readoutRows(data, step));
  if (!tip.isConnected) document.body.append(hair, tip);
  Object.assign(hair.style, { left: `${from + scrollX}px`, top: `${box.top + scrollY}px`, height: `${box.height}px`, width: `${width}px` });
  const left = x + tip.offsetWidth + 24 > innerWidth ? Math.max(4, x - tip.offsetWidth - 12) : x + 12;
  Object.assign(tip.style, { left: `${left + scrollX}px`, top: `${box.top + scrollY}px` });
}

function hideReadout() {
  cursor = null;
  tip.remove();
  hair.remove();
}

function timeAt(plot, data, x) {
  const box = plot.getBoundingClientRect();
  return data.from + (data.to - data.from) * Math.max(0, Math.min(1, (x - box.left) / box.width));
}

function zoom(plot, x1, x2) {
  const data = JSON.parse(plot.dataset.readout), url = new URL(location.href);
  const from = timeAt(plot, data, Math.min(x1, x2)), to = Math.max(timeAt(plot, data, Math.max(x1, x2)), from + 60000);
  const text = (ms) => new Date(ms).toISOString().replace(/\.\d+/, "");
  url.searchParams.delete("range");
  url.searchParams.delete("page");
  url.searchParams.set("from", text(from));
  url.searchParams.set("to", text(to));
  location.assign(url);
}

const plotOf = (event) => event.target.closest?.("[data-readout]");

function point(event) {
  const plot = drag?.plot ?? plotOf(event);
  if (!plot) return hideReadout();
  showReadout(plot, (data) => Math.floor((timeAt(plot, data, event.clientX) - data.from) / data.step));
}

addEventListener("pointermove", point);
addEventListener("pointerdown", (event) => {
  const plot = plotOf(event);
  if (plot && event.pointerType === "mouse" && event.button === 0 && document.querySelector(".custom") && !event.target.closest("a")) drag = { plot, x: event.clientX };
  point(event);
});
addEventListener("pointerup", (event) => {
  if (drag && Math.abs(event.clientX - drag.x) > 12) zoom(drag.plot, drag.x, event.clientX);
  drag = null;
});
addEventListener("focusout", (event) => plotOf(event) && hideReadout());

// Keys and buttons.

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const plot = plotOf(event), stride = event.shiftKey ? 10 : 1;
  const move = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
  if (plot && move) {
    event.preventDefault();
    showReadout(plot, () => (cursor?.plot === plot ? cursor.step + move : event.key === "Home" ? 0 : Infinity));
  } else if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector("#search")?.focus();
  } else if (event.key === "Escape") {
    drag = null;
    hideReadout();
    document.querySelector("details[open]")?.removeAttribute("open");
  }
});

addEventListener("click", (event) => {
  if (event.target.closest("#theme")) switchTheme();
  if (event.target.closest("#live")) switchLive();
});

addEventListener("visibilitychange", () => document.hidden || paused || !timer || refresh());

addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main");
  if (main.dataset.zone && main.dataset.zone !== zone) refresh(); // the first visit was drawn before the server knew the zone
  else schedule();
});
