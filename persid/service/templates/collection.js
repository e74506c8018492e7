// The views of the collection: unnamed groups, suggestions, and the progress of indexing.

let collectionStatus = null;

function createFaceTile(face, ...controls) {
  const image = createLazyMedia("img", `collection/faces/${face.id}/thumbnail`, { alt: `Face in ${face.file}` });
  const showPhoto = async () => {
    const photo = createElement("img", { alt: face.file });
    await loadMedia(photo, `collection/faces/${face.id}/${face.is_video ? "thumbnail" : "photo"}`);
    await showDialog(face.file, photo, {}, { className: "wide" });
  };
  return createElement("li", {}, createButton(image, showPhoto, { className: "image", title: face.file }), ...controls);
}

/** Post `body` to `path`, remove `tile`, and offer to undo both. */
async function dismissTile(tile, path, body, message) {
  await postJson(path, body);
  removeAndMoveFocus(tile, ".dismiss");
  showToast(message, async () => {
    await postJson(path, { ...body, undo: true });
    await renderView();
  });
  await refreshSummary();
}

function createGroupCard(group) {
  const title = createElement("h2", {}, formatCount(group.size, "face"));
  const createTile = (face) => {
    const removeFace = async () => {
      await dismissTile(tile, "collection/ungroup", { faces: [face.id] }, "Took the face out of its group.");
      title.textContent = formatCount(--group.size, "face");
    };
    const properties = { className: "small dismiss", ariaLabel: `Take out the face in ${face.file}` };
    const tile = createFaceTile(face, group.size > 1 && createButton("Take out", removeFace, properties));
    return tile;
  };
  const preview = createMediaGrid(group.faces.map(createTile));
  const showAllFaces = async () => {
    const getPage = (offset) => getJson(`collection/groups/${group.id}/faces`, { offset, limit: 4 * PAGE_SIZE });
    preview.replaceWith(await createPagedList(createMediaGrid(), getPage, createTile, "This group is empty."));
    showAllButton.remove();
    card.querySelector("button").focus();
  };
  const showAllButton = createButton("Show all faces", showAllFaces);
  const form = createNameForm("Who is this?", "Save name", async (typedName) => {
    const nameGroup = (name, force) => postJson(`collection/groups/${group.id}/name`, { name, force });
    if (!(await enrollWithConflictCheck(typedName, nameGroup))) return;
    // The new name may also have moved other groups to the suggestions.
    const list = card.parentElement;
    removeAndMoveFocus(card, "input");
    await removeStaleGroupCards(list);
  });
  if (group.size > group.faces.length) form.append(showAllButton);
  const card = createElement("section", { className: "card" }, title, preview, form);
  card.dataset.id = group.id;
  return card;
}

async function removeStaleGroupCards(list) {
  const { items } = await getJson("collection/groups", { limit: Math.min(list.childElementCount + 1, 1000) });
  const isUnchanged = [...list.children].every((card, index) => card.dataset.id === items[index]?.id);
  if (!isUnchanged || !list.childElementCount) {
    await renderView();
    document.querySelector("main input")?.focus();
  }
}

async function renderGroups() {
  const getPage = (offset) => getJson("collection/groups", { offset, limit: 20 });
  let emptyText = collectionStatus.face_count ? "Every face has a name or a suggestion." : "No faces were found in the collection.";
  if (collectionStatus.state === "indexing") emptyText = "The groups appear here when indexing has finished.";
  return [
    createElement("h1", {}, "Unnamed groups"),
    createElement("p", { className: "hint" }, "Each group looks like one person. The least similar faces come last. Take out any face that is another person, then enter a name. Your photos are never changed."),
    await createPagedList(createElement("div"), getPage, createGroupCard, emptyText),
  ];
}

async function confirmFaces(typedName, faces) {
  return enrollWithConflictCheck(typedName, (name, force) => postJson("collection/confirm", { name, faces, force }));
}

function createRejectButton(label, name, face, getTile) {
  const reject = () => dismissTile(getTile(), "collection/reject", { name, faces: [face.id] }, `Marked as not ${name}.`);
  return createButton(label, reject, { className: "small dismiss", ariaLabel: `${face.file} is not ${name}` });
}

function createSuggestionCard({ name, faces }) {
  const createTile = (face) => {
    const confirmFace = async () => {
      if (await confirmFaces(name, [face.id])) removeAndMoveFocus(tile, ".confirm");
      await refreshIfEmpty();
    };
    const confirmButton = createButton("Yes", confirmFace, { className: "small confirm", ariaLabel: `${face.file} is ${name}` });
    const rejectButton = createRejectButton("No", name, face, () => tile);
    const tile = createFaceTile(face, createElement("div", { className: "actions" }, confirmButton, rejectButton));
    tile.dataset.id = face.id;
    return tile;
  };
  const grid = createMediaGrid(faces.map(createTile));
  const refreshIfEmpty = async () => grid.childElementCount || (await renderView());
  const confirmAll = async () => {
    const faceIds = [...grid.children].map((tile) => tile.dataset.id);
    if (!faceIds.length || (await confirmFaces(name, faceIds))) await renderView();
  };
  const actions = createElement("div", { className: "actions" }, createButton("Yes to all shown", confirmAll, { className: "primary" }));
  return createElement("section", { className: "card" }, createElement("h2", {}, `Is this ${name}?`), grid, actions);
}

async function renderSuggestions() {
  const getPage = (offset) => getJson("collection/suggestions", { offset, limit: 10 });
  return [
    createElement("h1", {}, "Suggestions"),
    createElement("p", { className: "hint" }, "These faces look like people you have named. Confirming one also helps the model to recognize that person."),
    await createPagedList(createElement("div"), getPage, createSuggestionCard, "There is nothing to confirm."),
  ];
}

function renderIndexingStatus() {
  const { state, name, step, completed, total, face_count, error, skipped_count, skipped_files } = collectionStatus;
  const container = document.querySelector("#indexing");
  if (state === "indexing") {
    const counts = total ? `: ${completed.toLocaleString("en")} of ${total.toLocaleString("en")}` : "…";
    const progress = createElement("progress", { ariaLabel: "Indexing", ...(total && { value: completed, max: total }) });
    container.replaceChildren(`Indexing ${name}. ${step}${counts}`, progress);
    return;
  }
  const updateIndex = async () => {
    await postJson("collection/update");
    await refreshSummary();
  };
  const summary = error ? createElement("span", { className: "warning" }, `Indexing failed: ${error}`) : `${name}: ${formatCount(face_count, "face")}.`;
  container.replaceChildren(summary, " ", createButton("Look for new photos", updateIndex, { className: "small" }));
  if (skipped_count) {
    const title = createElement("summary", {}, `${formatCount(skipped_count, "file")} could not be read`);
    const list = createElement("ul", {}, skipped_files.map((text) => createElement("li", {}, text)));
    container.append(createElement("details", {}, title, list));
  }
}

let pollTimer;

/** Update the counts and the progress bar, and poll while the collection is being indexed. */
async function refreshCollectionStatus() {
  const previousStatus = collectionStatus;
  collectionStatus = await getJson("collection");
  const { state, group_count, suggestion_count } = collectionStatus;
  document.querySelector("#group-count").textContent = group_count ? group_count.toLocaleString("en") : "";
  document.querySelector("#suggestion-count").textContent = suggestion_count ? suggestion_count.toLocaleString("en") : "";
  renderIndexingStatus();
  clearTimeout(pollTimer);
  if (state === "indexing") pollTimer = setTimeout(() => refreshCollectionStatus().catch(showError), 500);
  const hasJustFinished = previousStatus?.state === "indexing" && state !== "indexing";
  if (hasJustFinished && ["groups", "suggestions"].includes(parseRoute().view)) await renderView();
}
