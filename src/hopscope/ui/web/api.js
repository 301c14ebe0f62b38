// HTTP client for the workbench server. Every request carries the token from the page's URL.
import { createElement, showDialog } from "./dom.js";

// Send a GET request, or a POST request if `body` is given, and return the parsed JSON response.
export async function callApi(path, { query = {}, body } = {}) {
  const url = `api/${path}${location.search}&${new URLSearchParams(query)}`;
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  const options = body && { method: "POST", headers, body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The workbench server is not responding. Restart it, and open the URL that it prints.");
  });
  const payload = await response.json();
  if (!response.ok) throw new Error(payload.error);
  return payload;
}

export const createErrorMessage = (text) => createElement("p", { class: "bad", role: "alert" }, text);

// Wrap the handler of a user's action, so that an exception is shown in a dialog and the action never runs twice:
// the second click of a double click is ignored, and so is any call while the previous one is pending.
export function createAction(handler) {
  let isPending = false;
  return async (...handlerArguments) => {
    if (isPending || handlerArguments[0]?.detail > 1) return;
    isPending = true;
    try {
      await handler(...handlerArguments);
    } catch (error) {
      showDialog("Error", createErrorMessage(error.message));
    } finally {
      isPending = false;
    }
  };
}
