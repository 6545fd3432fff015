// Everything from the cluster reaches the page as a text node, never as markup.

const REFRESH_MS = 2000;
const NODES_REFRESH_MS = 6000; // The controller counts every node for an answer.
const PATIENCE_MS = 20000;
const THEMES = ["auto", "light", "dark"];
const $ = (id) => document.getElementById(id);

let latest = null; // the last reply about the overview
let updated = null;
let turn = 0; // A reply to any but the newest request is dropped.
let timer;
let within = ""; // the path of the domain that the nodes' section shows
let nodesTimer;

function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Changes only what differs, so that focus, selected text and the scroll position survive a refresh.
function update(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const patch = (into, fresh) => {
    fresh.forEach((node, index) => {
      const old = into.childNodes[index];
      if (!old) into.append(node);
      else if (old.isEqualNode(node)) return;
      else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
      else old.replaceWith(node);
    });
    while (into.childNodes.length > fresh.length) into.lastChild.remove();
  };
  patch(parent, children);
  if (focused && document.activeElement.getAttribute("href") !== focused) {
    [...parent.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 2 });
const seconds = (time) => Date.parse(time) / 1000;
const clock = (at) => new Date(at * 1000).toLocaleTimeString();

function amount(resource, units) {
  if (resource === "cpu") return number(units / 1000);
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource) || units < 1024) return number(units);
  const power = Math.min(5, Math.floor(Math.log2(units) / 10));
  return `${number(units / 1024 ** power)}${" KMGTP"[power]}i`;
}

function span(length) {
  const s = Math.max(0, Math.floor(length));
  const [d, h, m] = [Math.floor(s / 86400), Math.floor(s / 3600) % 24, Math.floor(s / 60) % 60];
  return d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m` : `${s}s`;
}

function startText(start, now) {
  if (!start?.time) return "unknown";
  return seconds(start.time) > now ? `in ${span(seconds(start.time) - now)}` : "any moment";
}

function bar(parts, resource, figures, prefix = "") {
  const whole = Object.values(parts).reduce((sum, units) => sum + units) || 1;
  const pieces = Object.entries(parts).map(([name, units]) => {
    const piece = element(`span.${name}`);
    piece.style.flexGrow = (1000 * units) / whole;
    return piece;
  });
  const label = prefix + Object.entries(figures).map(([k, n]) => `${k} ${amount(resource, n)}`).join(", ");
  return withAttributes(element("div.bar", pieces), { role: "img", "aria-label": label, title: label });
}

function quotaBar({ resource, nominal, used, borrowed, lent }) {
  const parts = { own: used - borrowed, borrowed, lent, idle: Math.max(nominal, used, 1) - used - lent };
  return bar(parts, resource, { used, nominal, borrowed, lent });
}

function domainBar({ name, resource, allocatable, used, free, stranded }) {
  const unavailable = Math.max(0, allocatable - used - free);
  return bar({ own: used, stranded, unavailable, idle: free - stranded }, resource, { used, free, stranded, unavailable }, `${name}: `);
}

const domainLink = (text, path) => withAttributes(element("button.link", text), { type: "button", "data-path": path });

// The nodes of a rack are drawn in its row, unless the rack is all that is shown.
function domainRows(domain, depth) {
  const { resource, children } = domain;
  const inline = depth > 0 && children[0]?.level === "node";
  const opens = children.length > 0 || domain.unlisted > 0;
  const name = element("td", opens ? domainLink(domain.name, domain.path) : domain.name, element("span.quiet", ` ${domain.level}`));
  name.style.paddingLeft = `${3 + 18 * depth}px`;
  const down = domain.nodes - domain.schedulable;
  const row = element(
    "tr",
    name,
    element("td.number", down > 0 && element("span.loan.bad", `${number(down)} down\u2003`), number(domain.nodes)),
    element("td", inline ? element("div.rack", children.map(domainBar)) : domainBar(domain)),
    element("td.number", `${amount(resource, domain.used)} / ${amount(resource, domain.allocatable)}`, !depth && element("span.quiet", ` ${resource}`)),
    element("td.number", amount(resource, domain.free)),
    element("td.number", number(domain.stranded)),
  );
  const more = withAttributes(element("td.quiet", `and ${number(domain.unlisted)} more, with no more stranded than these`), { colspan: 6 });
  const cut = children.length > 0 && domain.unlisted > 0 ? [element("tr", more)] : [];
  return [row, ...(inline ? [] : children.flatMap((child) => domainRows(child, depth + 1))), ...cut];
}

async function refreshNodes() {
  clearTimeout(nodesTimer);
  const asked = within;
  const reply = document.hidden || jobInAddress() ? {} : await ask(`api/nodes?within=${encodeURIComponent(asked)}`);
  if (asked !== within || reply.forbidden) return;
  if (reply.error && within) return showNodes(""); // That part may be gone.
  clearTimeout(nodesTimer);
  nodesTimer = setTimeout(refreshNodes, NODES_REFRESH_MS);
  if (!reply.nodes) return;
  $("nodes").hidden = !reply.nodes.domains.length;
  const names = within ? within.split("/") : [];
  const steps = names.flatMap((name, index) => [element("span.quiet", " / "), domainLink(name, names.slice(0, index + 1).join("/"))]);
  update($("within"), within ? [domainLink("All flavors", ""), ...steps] : []);
  update($("domains"), reply.nodes.domains.flatMap((domain) => domainRows(domain, 0)));
}

function showNodes(path) {
  within = path;
  refreshNodes();
}

function branchRows(branch, resource, depth) {
  const name = element(`td.${branch.kind}`, branch.name);
  name.style.paddingLeft = `${3 + 18 * depth}px`;
  const cells = branch.quotas
    .filter((quota) => quota.resource === resource)
    .map((quota) => [
      element("td.quiet", quota.flavor),
      element("td", quotaBar(quota)),
      element(
        "td.number",
        quota.borrowed > 0 && element("span.loan.borrows", `borrows ${amount(resource, quota.borrowed)}\u2003`),
        quota.lent > 0 && element("span.loan.lends", `lends ${amount(resource, quota.lent)}\u2003`),
        `${amount(resource, quota.used)} / ${amount(resource, quota.nominal)}`,
      ),
    ]);
  const remark = (style, text) => [withAttributes(element(`td.prose.${style}`, text), { colspan: 3 })];
  if (branch.inactive) cells.push(remark("bad", `Inactive: ${branch.inactive}`));
  if (!cells.length) cells.push(remark("quiet", "no quota of this resource"));
  const counts = [branch.running, branch.waiting].map((n) => element("td.number", number(n)));
  return [
    ...cells.map((row, index) => (index ? element("tr.more", element("td"), row) : element("tr", name, row, counts))),
    ...branch.children.flatMap((child) => branchRows(child, resource, depth + 1)),
  ];
}

function chart(style, title, summary, times, values, limits = []) {
  const top = Math.max(1, ...values, ...limits);
  const x = (index) => (times.length > 1 ? (100 * (times[index] - times[0])) / (times.at(-1) - times[0] || 1) : 0);
  const steps = (series) => series.map((v, i) => `${i ? `H${x(i)}V` : "M0,"}${100 - (100 * v) / top}`).join("") + "H100";
  const path = (name, d) => withAttributes(element(name), { d });
  const paths = [path("path.area", `${steps(values)}V100H0Z`), limits.length > 0 && path("path.limit", steps(limits))];
  const attributes = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${summary}` };
  return element(
    "figure",
    element("figcaption", element("span", title), element("span.quiet", summary)),
    withAttributes(element(`svg.${style}`, paths, path("path", steps(values))), attributes),
    element("div.axis", element("span", clock(times[0])), element("span", clock(times.at(-1)))),
  );
}

function charts(history, resource) {
  const times = history.map(([time]) => time);
  const waiting = history.map(([, count]) => count);
  const [used, nominal] = [0, 1].map((part) => history.map(([, , usage]) => usage[resource]?.[part] ?? 0));
  const now = `${amount(resource, used.at(-1))} of ${amount(resource, nominal.at(-1))} now`;
  return [
    chart("usage", `${resource || "Quota"} in use`, now, times, used, nominal),
    chart("line", "Jobs waiting", `${number(waiting.at(-1))} now, at most ${number(Math.max(...waiting))}`, times, waiting),
  ];
}

function jobRows(id, rows, total, cellsOf) {
  const link = (row) => withAttributes(element("a", row.job), { href: `#/jobs/${row.namespace}/${row.workload}` });
  const lead = (row) => [link(row), row.namespace, row.clusterQueue || "–"].map((cell) => element("td", cell));
  const none = withAttributes(element("td.quiet", $("search").value ? "No job matches." : "None."), { colspan: 8 });
  update($(id), rows.length ? rows.map((row) => element("tr", lead(row), cellsOf(row))) : [element("tr", none)]);
  $(`${id}-count`).textContent = total > rows.length ? `first ${rows.length} of ${number(total)}` : number(total);
}

function drawOverview() {
  const { overview, history } = latest;
  const now = seconds(overview.time);
  const resources = [...new Set(overview.trees.flatMap((tree) => tree.quotas.map((quota) => quota.resource)))];
  const chosen = resources.includes($("resource").value) && $("resource").value;
  const resource = chosen || resources.find((name) => name.endsWith("/gpu")) || resources[0] || "";
  update($("resource"), resources.map((name) => element("option", name)));
  $("resource").value = resource;
  const empty = element("tr", withAttributes(element("td.quiet", "No ClusterQueues."), { colspan: 6 }));
  update($("tree"), overview.trees.length ? overview.trees.flatMap((tree) => branchRows(tree, resource, 0)) : [empty]);
  update($("charts"), charts(history, resource));
  jobRows("waiting", overview.waiting, overview.waitingCount, (row) => [
    element("td.number", row.position ? number(row.position) : "–"),
    element("td", row.size || "–"),
    element("td", span(now - seconds(row.since))),
    withAttributes(element(row.start?.time ? "td" : "td.quiet", startText(row.start, now)), { title: row.start?.basis ?? "" }),
    element("td.prose", row.message),
  ]);
  jobRows("running", overview.running, overview.runningCount, (row) =>
    [row.size, span(now - seconds(row.since)), row.reason, row.message].map((cell) => element("td", cell)),
  );
  $("stuck").hidden = !overview.unschedulableCount;
  jobRows("unschedulable", overview.unschedulable, overview.unschedulableCount, (row) => [
    element("td", row.size),
    element("td", span(now - seconds(row.since))),
    element("td.prose", row.message),
  ]);
  $("scope").textContent = overview.metadata.namespace ? `namespace ${overview.metadata.namespace}` : "all namespaces";
  $("note").textContent = overview.note;
}

function drawJob(job) {
  const moments = job.timeline.map(({ time, what, message }) =>
    element(
      `li.${what}`,
      element("strong", what),
      element("span.quiet", ` ${new Date(time).toLocaleString()}`),
      element("div", message),
    ),
  );
  update($("job-title"), [element("span", job.job), element("span.quiet", ` in ${job.metadata.namespace}`)]);
  update($("story"), [
    element(
      "section",
      element("h2", job.state),
      element("p.headline", job.headline),
      job.details.map((text) => element("p", text)),
      job.start && element("p", `Estimated start: ${startText(job.start, Date.now() / 1000)}, ${job.start.time ? "from" : "since"} ${job.start.basis}.`),
      job.advice.map(({ text }) => element("p.advice", text)),
    ),
    element("section", element("h2", "Timeline"), element("ol.timeline", moments)),
  ]);
  $("note").textContent = job.note;
}

function report(trouble) {
  const text = trouble && trouble + (updated ? ` What you see is from ${clock(updated)}.` : "");
  if ($("trouble").textContent !== text) $("trouble").textContent = text; // A screen reader repeats each change.
  $("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
  $("pulse").textContent = trouble ? "reconnecting…" : `live, ${clock(updated)}`;
}

const jobInAddress = () => location.hash.match(/^#\/jobs\/([a-z0-9-]+\/[a-z0-9][a-z0-9.-]*)$/)?.[1];

const ask = (path) =>
  fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => ({ error: "kuota dashboard does not answer. Is it still running?" }));

async function refresh() {
  clearTimeout(timer);
  const [mine, job] = [++turn, jobInAddress()];
  const path = job ? `api/jobs/${job}` : `api/overview?search=${encodeURIComponent($("search").value.trim())}`;
  const reply = await ask(path);
  if (mine !== turn) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (reply.overview) {
    [latest, updated] = [reply, seconds(reply.overview.time)];
    drawOverview();
  } else if (reply.explanation) {
    updated = Date.now() / 1000;
    drawJob(reply.explanation);
  }
  const problem = reply.trouble ? `Lost the cluster: ${reply.trouble}` : reply.error ? `Cannot refresh: ${reply.error}` : "";
  report(problem.replace(/([^.?])$/, "$1."));
}

function route() {
  const job = jobInAddress();
  [$("overview").hidden, $("job").hidden] = [Boolean(job), !job];
  document.title = job ? `${job} · kuota` : "kuota";
  if (job) {
    $("job-title").textContent = job;
    $("story").replaceChildren();
    $("job-title").focus();
  }
  refresh();
  refreshNodes();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  $("theme").textContent = `Theme: ${theme}`;
  localStorage.setItem("theme", theme);
}

$("theme").addEventListener("click", () => {
  setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
});
$("nodes").addEventListener("click", ({ target }) => "path" in target.dataset && showNodes(target.dataset.path));
$("resource").addEventListener("change", drawOverview);
$("search").addEventListener("input", () => {
  clearTimeout(timer);
  turn++;
  timer = setTimeout(refresh, 150);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && jobInAddress()) location.hash = "";
  if (event.key === "/" && !jobInAddress() && event.target !== $("search")) {
    event.preventDefault();
    $("search").focus();
  }
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", route);
setTheme(localStorage.getItem("theme") ?? "auto");
route();
