// DOM helpers. Text is only ever added as text nodes, so a name cannot become markup.

const PAGE_SIZE = 48;

/** Create an element with DOM `properties`. Falsy children are omitted. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

function showError(error) {
  showToast(error.message);
}

let toastTimer;

function hideToast() {
  document.querySelector("#toast").replaceChildren();
}

/** Show `message`. With `undo`, it stays until the next message or view, and Ctrl+Z also calls `undo`. */
function showToast(message, undo) {
  const toast = document.querySelector("#toast");
  const undoAndHide = async () => {
    await undo();
    hideToast();
  };
  toast.replaceChildren(createElement("span", {}, message));
  if (undo) toast.append(createButton("Undo", undoAndHide, { id: "undo", className: "small" }));
  toast.append(createButton("×", hideToast, { className: "small", ariaLabel: "Dismiss" }));
  clearTimeout(toastTimer);
  if (!undo) toastTimer = setTimeout(hideToast, 12000);
}

addEventListener("keydown", (event) => {
  const isUndoKey = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (isUndoKey && !event.target.matches("input")) document.querySelector("#undo")?.click();
});

/** Return an event handler that runs `action` once at a time, and shows its errors. */
function createHandler(action) {
  let isRunning = false;
  return async (event) => {
    event.preventDefault();
    if (isRunning) return;
    isRunning = true;
    document.body.style.cursor = "progress";
    try {
      await action(event);
    } catch (error) {
      showError(error);
    } finally {
      isRunning = false;
      document.body.style.cursor = "";
    }
  };
}

function createButton(label, action, properties = {}) {
  return createElement("button", { type: "button", onclick: createHandler(action), ...properties }, label);
}

/** Create a form with one name field, which completes the names of enrolled people. */
function createNameForm(label, buttonLabel, submit) {
  const input = createElement("input", { required: true, placeholder: label, ariaLabel: label, autocomplete: "off" });
  input.setAttribute("list", "names");
  const button = createElement("button", { className: "primary" }, buttonLabel);
  const onsubmit = createHandler(() => submit(input.value.trim()));
  return createElement("form", { className: "actions", onsubmit }, input, button);
}

function createEmptyState(text) {
  return createElement("p", { className: "card empty" }, text);
}

/** Show a modal dialog, and resolve to the key of the chosen one of `choices`, or to "". */
function showDialog(title, content, choices = {}, properties = {}) {
  const buttons = Object.entries(choices).map(([value, label]) => createElement("button", { value }, label));
  const cancelLabel = buttons.length ? "Cancel" : "Close";
  const cancelButton = createElement("button", { value: "", autofocus: true }, cancelLabel);
  const form = createElement("form", { method: "dialog", className: "actions" }, buttons, cancelButton);
  const dialog = createElement("dialog", { ariaLabel: title, ...properties }, createElement("h2", {}, title), content, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

async function askConfirmation(title, text, actionLabel) {
  return (await showDialog(title, text, { confirm: actionLabel })) === "confirm";
}

/** Call `enroll(name, force)`, and ask what to do if the model identifies another person. */
async function enrollWithConflictCheck(name, enroll) {
  let result;
  try {
    result = await enroll(name, false);
  } catch (error) {
    if (!error.otherPerson) throw error;
    const choice = await showDialog(
      `This looks like ${error.otherPerson}`,
      `${error.otherPerson} is already in the model. Who is this?`,
      { other: `It is ${error.otherPerson}`, force: `It is ${name}` },
    );
    if (!choice) return null;
    result = await (choice === "force" ? enroll(name, true) : enroll(error.otherPerson, true));
  }
  const hint = result.suspect_count ? ` Check ${formatCount(result.suspect_count, "sample")} of theirs under People.` : "";
  showToast(`Saved as ${result.name}.${hint}`);
  await refreshSummary();
  return result;
}

const mediaObserver = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      mediaObserver.unobserve(target);
      loadMedia(target, target.dataset.path).catch(showError);
    }
  },
  { rootMargin: "400px" },
);

/** Create an image or audio element that loads `path` when it scrolls into view. */
function createLazyMedia(tag, path, properties) {
  const element = createElement(tag, properties);
  element.dataset.path = path;
  mediaObserver.observe(element);
  return element;
}

/** Remove `element`, and move the keyboard focus to the same kind of control in its neighbor. */
function removeAndMoveFocus(element, selector) {
  const neighbor = element.nextElementSibling ?? element.previousElementSibling;
  element.remove();
  (neighbor?.querySelector(selector) ?? document.querySelector("h1")).focus({ preventScroll: true });
}

/**
 * Fill `list` with the first page of items, and return it with a button that appends the next page.
 * The offset is the number of children, so that removing an item skips none.
 */
async function createPagedList(list, getPage, createItem, emptyText) {
  const appendPage = async () => {
    const offset = list.childElementCount;
    const { items, total } = await getPage(offset);
    list.append(...items.map(createItem));
    moreButton.hidden = list.childElementCount >= total;
    if (offset) list.children[offset]?.querySelector("a, button")?.focus();
  };
  const moreButton = createButton("Show more", appendPage);
  await appendPage();
  if (!list.childElementCount) return createEmptyState(emptyText);
  return createElement("div", {}, list, createElement("div", { className: "actions" }, moreButton));
}

function createMediaGrid(...items) {
  return createElement("ul", { className: "media-grid" }, ...items);
}
