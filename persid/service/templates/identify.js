// The view that identifies a dropped file, a camera photo or a microphone recording.

let captureStream = null;

function stopCapture() {
  captureStream?.getTracks().forEach((track) => track.stop());
  captureStream = null;
}

async function startCapture(constraints) {
  stopCapture();
  if (!navigator.mediaDevices) throw new Error("The browser allows the camera and the microphone only on localhost or over HTTPS.");
  captureStream = await navigator.mediaDevices.getUserMedia(constraints);
  return captureStream;
}

/** Return the photo `file` with a labeled box on each of `faces`, or null if it cannot be shown. */
async function createAnnotatedPhoto(file, faces) {
  const image = createElement("img", { alt: file.name });
  showBlob(image, file);
  if (!(await image.decode().then(() => true, () => false))) return null;
  const boxes = faces.map(({ box: [left, top, width, height], person }, index) => {
    const label = `${faces.length > 1 ? `${index + 1}. ` : ""}${person ?? "unknown"}`;
    const box = createElement("div", {}, createElement("span", {}, label));
    const toPercent = (value, size) => `${(100 * value) / size}%`;
    Object.assign(box.style, {
      left: toPercent(left, image.naturalWidth),
      top: toPercent(top, image.naturalHeight),
      width: toPercent(width, image.naturalWidth),
      height: toPercent(height, image.naturalHeight),
    });
    return box;
  });
  return createElement("div", { className: "annotated" }, image, boxes);
}

function createEnrollmentForm(file, faceNumber, onSaved) {
  const label = faceNumber ? `Name of face ${faceNumber}` : "Name of this person";
  return createNameForm(label, "Add to the model", async (typedName) => {
    const enroll = (name, force) => postJson("people", createUploadForm([file], { name, force, ...(faceNumber && { face: faceNumber }) }));
    if (await enrollWithConflictCheck(typedName, enroll)) await onSaved();
  });
}

/** Identify `file`, and show the result in `card`. */
async function showPrediction(card, file) {
  card.replaceChildren(`Identifying ${file.name}…`);
  let prediction;
  try {
    [prediction] = await postJson("predict", createUploadForm([file]));
  } catch (error) {
    card.replaceChildren(createElement("p", { className: "warning" }, error.message));
    return;
  }
  const { faces = [], notes = [], people: names } = prediction;
  const unknownFaces = faces.length > 1 ? faces.flatMap((face, index) => (face.person ? [] : [index + 1])) : [];
  const faceNumbers = faces.length > 1 || prediction.person ? unknownFaces.slice(0, 10) : [null];
  card.replaceChildren(
    ...[
      createElement("h2", {}, names.join(", ") || "Unknown person"),
      createElement("small", {}, [file.name, ...notes, prediction.closed_set && "This model always returns an enrolled person."].filter(Boolean).join(" · ")),
      await createAnnotatedPhoto(file, faces),
      ...faceNumbers.map((number) => createEnrollmentForm(file, number, () => showPrediction(card, file))),
    ].filter(Boolean),
  );
}

function renderIdentify() {
  const results = createElement("div", { ariaLive: "polite" });
  const capturePanel = createElement("div");
  const identifyFiles = async (files) => {
    results.replaceChildren();
    for (const file of files) await showPrediction(results.appendChild(createElement("section", { className: "card" })), file);
  };
  const showCaptureControls = (preview, label, getFile) => {
    const closePanel = () => {
      stopCapture();
      capturePanel.replaceChildren();
      chooseButton.focus();
    };
    const finishCapture = async () => {
      const file = await getFile();
      closePanel();
      await identifyFiles([file]);
    };
    const finishButton = createButton(label, finishCapture, { className: "primary" });
    capturePanel.replaceChildren(preview, createElement("div", { className: "actions" }, finishButton, createButton("Cancel", closePanel)));
    finishButton.focus();
  };
  const useCamera = async () => {
    const video = createElement("video", { srcObject: await startCapture({ video: true }), muted: true, playsInline: true });
    await video.play();
    showCaptureControls(createElement("p", {}, video), "Take the photo", async () => {
      const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
      canvas.getContext("2d").drawImage(video, 0, 0);
      return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 })], "camera.jpg");
    });
    await video.play();
  };
  const useMicrophone = async () => {
    // The browser's voice processing would alter the speaker's characteristics.
    const recorder = new MediaRecorder(await startCapture({ audio: { echoCancellation: false, noiseSuppression: false } }));
    const recording = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    recorder.start();
    showCaptureControls(createElement("p", { className: "warning" }, "Recording. Speak for at least five seconds."), "Stop and identify", async () => {
      recorder.stop();
      return new File([await recording], "microphone");
    });
  };
  const fileInput = createElement("input", { type: "file", multiple: true, hidden: true });
  fileInput.onchange = createHandler(async () => {
    const files = [...fileInput.files];
    fileInput.value = "";
    await identifyFiles(files);
  });
  const chooseButton = createButton("Choose files", () => fileInput.click(), { className: "primary" });
  const dropZone = createElement(
    "section",
    { className: "card drop-zone" },
    createElement("p", {}, "Drop a photo, a recording or a video here. It is not stored."),
    createElement("div", { className: "actions" }, chooseButton, createButton("Use the camera", useCamera), createButton("Use the microphone", useMicrophone)),
    fileInput,
    capturePanel,
  );
  dropZone.ondragover = (event) => {
    event.preventDefault();
    dropZone.classList.add("active");
  };
  dropZone.ondragleave = () => dropZone.classList.remove("active");
  dropZone.ondrop = createHandler((event) => {
    dropZone.classList.remove("active");
    return identifyFiles([...event.dataTransfer.files]);
  });
  return [createElement("h1", {}, "Who is this?"), dropZone, results];
}
