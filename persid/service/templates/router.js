// Selection of the view by the URL's fragment, which the browser never sends to the server.

const views = new Map([
  ...(hasCollection ? [["groups", renderGroups], ["suggestions", renderSuggestions]] : []),
  ["people", renderPeople],
  ["person", renderPerson],
  ["identify", renderIdentify],
]);

function parseRoute() {
  const [view, argument = ""] = location.hash.slice(1).split("/");
  return { view: views.has(view) ? view : views.keys().next().value, argument: decodeURIComponent(argument) };
}

/** Reload what every view shares: the people, and the collection's status. */
async function refreshSummary() {
  [people] = await Promise.all([getJson("people"), hasCollection && refreshCollectionStatus()]);
  const options = people.map(({ name }) => createElement("option", { value: name }));
  document.querySelector("#names").replaceChildren(...options);
}

let renderCount = 0;

async function renderView() {
  const renderNumber = ++renderCount;
  const { view, argument } = parseRoute();
  stopCapture();
  await refreshSummary();
  const content = await views.get(view)(argument);
  if (renderNumber !== renderCount) return; // A later navigation has superseded this one.
  const main = document.querySelector("main");
  main.querySelectorAll("[data-path]").forEach((element) => mediaObserver.unobserve(element));
  main.replaceChildren(...content.filter(Boolean));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view === "person" ? "people" : view}` ? "page" : null;
  }
  const heading = Object.assign(main.querySelector("h1"), { tabIndex: -1 });
  heading.focus({ preventScroll: true });
}

addEventListener("hashchange", () => {
  hideToast();
  renderView().then(() => scrollTo(0, 0), showError);
});
renderView().catch(showError);
