// The views of the gallery: the list of people, and one person's samples and photos.

let people = [];

function getPersonUrl(name) {
  return `#person/${encodeURIComponent(name)}`;
}

/** Adapt an array to the paging of `createPagedList`. */
function createPager(items) {
  return (offset) => ({ items: items.slice(offset, offset + PAGE_SIZE), total: items.length });
}

function createPersonTile(person) {
  const imagePath = person.portrait ? `samples/${person.portrait}/preview` : "placeholder";
  const link = createElement("a", { href: getPersonUrl(person.name) }, createLazyMedia("img", imagePath, { alt: "" }), createElement("b", {}, person.name));
  const warning = person.suspect_count && createElement("span", { className: "warning" }, `${person.suspect_count} to check`);
  return createElement("li", {}, link, person.sample_count && createElement("small", {}, formatCount(person.sample_count, "sample")), warning);
}

async function renderPeople() {
  const results = createElement("div", { className: people.length ? "card" : "" });
  const search = createElement("input", { type: "search", placeholder: "Find a person", ariaLabel: "Find a person" });
  search.oninput = async () => {
    const query = search.value.trim().toLocaleLowerCase();
    const matches = people.filter((person) => person.name.toLocaleLowerCase().includes(query));
    const emptyText = people.length ? "No name matches." : `No person is enrolled yet. ${hasCollection ? "Name a group, or add" : "Add"} a photo or a recording under Identify.`;
    results.replaceChildren(await createPagedList(createMediaGrid(), createPager(matches), createPersonTile, emptyText));
  };
  await search.oninput();
  return [createElement("h1", {}, "People"), people.length && createElement("div", { className: "actions" }, search), results];
}

async function removeSample(sample) {
  const text = `The model will no longer use it to recognize ${sample.person}. The original file is not changed.`;
  if (!(await askConfirmation("Remove this sample?", text, "Remove"))) return;
  await postJson("people/remove", { name: sample.person, samples: [sample.id] });
  await renderView();
}

async function confirmSample(sample) {
  await postJson("people/confirm", { name: sample.person, samples: [sample.id] });
  await renderView();
}

function createSampleTile(sample) {
  const fileName = sample.file?.split(/[\\/]/).at(-1) ?? "no file recorded";
  const path = `samples/${sample.id}/preview`;
  const isVoice = sample.modality === "voice";
  const audio = isVoice && createElement("audio", { controls: true, ariaLabel: fileName });
  const playButton = isVoice && createButton("Play the recording", async () => {
    const blob = await (await sendRequest(path)).blob();
    if (!blob.type.startsWith("audio/")) return playButton.replaceWith("The recording is not available.");
    showBlob(audio, blob);
    playButton.replaceWith(audio);
    audio.focus();
    await audio.play();
  });
  return createElement(
    "li",
    { className: `${sample.modality} ${sample.suspect ? "suspect" : ""}` },
    playButton || createLazyMedia("img", path, { alt: `Sample from ${fileName}` }),
    sample.suspect && createElement("span", { className: "warning" }, "Check this one"),
    createElement("small", { title: fileName }, fileName),
    sample.suspect && createButton("It is them", () => confirmSample(sample), { className: "small", ariaLabel: `${fileName} is ${sample.person}` }),
    createButton("Remove", () => removeSample(sample), { className: "small", ariaLabel: `Remove the sample ${fileName}` }),
  );
}

async function mergePerson(name, targetName) {
  if (!people.some((person) => person.name === targetName)) throw new Error(`No person is named ${targetName}.`);
  const text = `All samples of ${name} go to ${targetName}, and the name ${name} is removed. This cannot be undone.`;
  if (!(await askConfirmation(`Merge ${name} into ${targetName}?`, text, "Merge"))) return;
  await postJson("people/merge", { name: targetName, other: name });
  location.replace(getPersonUrl(targetName));
}

async function renamePerson(name, newName) {
  if (newName === name) return;
  if (people.some((person) => person.name === newName)) return mergePerson(name, newName);
  const person = await postJson("people/rename", { name, new_name: newName });
  location.replace(getPersonUrl(person.name));
}

async function removePerson(name) {
  const text = "This person's samples are deleted from the model. Their photos and recordings are not changed. This cannot be undone.";
  if (!(await askConfirmation(`Remove ${name}?`, text, "Remove"))) return;
  await postJson("people/remove", { name });
  location.replace("#people");
}

function createPhotoTile(name, face) {
  const removeEnrolledFace = async () => {
    const text = "The model also uses this face to recognize them, so that sample will be deleted.";
    if (!(await askConfirmation(`This is not ${name}?`, text, "Remove"))) return;
    await postJson("collection/reject", { name, faces: [face.id] });
    await renderView();
  };
  const button = face.is_enrolled
    ? createButton("Not them", removeEnrolledFace, { className: "small", ariaLabel: `${face.file} is not ${name}` })
    : createRejectButton("Not them", name, face, () => tile);
  const tile = createFaceTile(face, button);
  return tile;
}

async function renderPerson(name) {
  if (!people.some((person) => person.name === name)) {
    return [createElement("h1", {}, name), createEmptyState("This person is not in the model.")];
  }
  const createCard = (title, ...content) => createElement("section", { className: "card" }, createElement("h2", {}, title), ...content);
  const samples = await getJson("samples", { name });
  const getPhotoPage = (offset) => getJson("collection/photos", { name, offset, limit: PAGE_SIZE });
  return [
    createElement("h1", {}, name),
    createCard(
      "Enrolled samples",
      createElement("p", { className: "hint" }, "The model recognizes this person from these samples. Any that do not match the others come first."),
      await createPagedList(createMediaGrid(), createPager(samples), createSampleTile, "This model keeps no individual samples."),
    ),
    hasCollection && createCard("Photos", await createPagedList(createMediaGrid(), getPhotoPage, (face) => createPhotoTile(name, face), "No photo in the collection has this name yet.")),
    createCard(
      "Corrections",
      createNameForm("New name", "Rename", (newName) => renamePerson(name, newName)),
      people.length > 1 && createNameForm("Same person as", "Merge", (targetName) => mergePerson(name, targetName)),
      createElement("div", { className: "actions" }, createButton("Remove this person", () => removePerson(name), { className: "danger" })),
    ),
  ];
}
