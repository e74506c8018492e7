// Requests to the API. The token goes in a header, so media is fetched and shown as blobs.

const token = new URLSearchParams(location.search).get("token");

class ApiError extends Error {
  constructor(status, body) {
    super(body.detail ?? `The server responded with status ${status}.`);
    this.status = status;
    this.otherPerson = body.other_person;
  }
}

/** Send a GET request, or a POST request if there is a `body`, and return the response. */
async function sendRequest(path, body) {
  const options = { headers: { Authorization: `Bearer ${token}` } };
  if (body instanceof FormData) {
    Object.assign(options, { method: "POST", body });
  } else if (body) {
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
    options.headers["Content-Type"] = "application/json";
  }
  // A relative URL also works under a proxy's path prefix.
  const response = await fetch(`v1/${path}`, options).catch(() => {
    throw new Error("The server is not responding. Check that persid serve is still running.");
  });
  if (!response.ok) throw new ApiError(response.status, await response.json().catch(() => ({})));
  return response;
}

async function getJson(path, query = {}) {
  return (await sendRequest(`${path}?${new URLSearchParams(query)}`)).json();
}

async function postJson(path, body = {}) {
  const response = await sendRequest(path, body);
  return response.status === 204 ? null : response.json();
}

function createUploadForm(files, fields = {}) {
  const form = new FormData();
  for (const file of files) form.append("files", file);
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  return form;
}

/** Show `blob` in the image or audio `element`. */
function showBlob(element, blob) {
  element.src = URL.createObjectURL(blob);
  // An image keeps its decoded pixels, while audio reads from its URL as it plays.
  element.addEventListener("load", () => URL.revokeObjectURL(element.src), { once: true });
}

async function loadMedia(element, path) {
  showBlob(element, await (await sendRequest(path)).blob());
}
