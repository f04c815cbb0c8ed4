// Questions to the daemon.
"use strict";

const REFRESH_MS = 2000;
const RESTS_PER_ANSWER = 20; // A costly question is asked less often, so that it takes little of the daemon's time.

// Asks one question again and again, while `wanted` gives it as {question, parameters} and the tab can be seen.
function poller(wanted, draw) {
  let timer, turn = 0;
  return async function poll() {
    clearTimeout(timer);
    const mine = ++turn, began = performance.now(), query = wanted();
    if (!query || document.hidden || !sessionStorage.token) return;
    const answer = await ask(query.question, query.parameters);
    if (mine !== turn) return;
    const costly = answer?.verdicts || ["search", "waiting"].includes(query.question);
    const rest = costly ? Math.min((performance.now() - began) * RESTS_PER_ANSWER, 15000) : 0;
    timer = setTimeout(poll, answer?.podsRead > 0 ? 500 : Math.max(REFRESH_MS, rest));
    draw(answer);
  };
}

// The answer, or null if none came.
async function ask(question, query) {
  try {
    const reply = await fetch(`/live/${question}?${new URLSearchParams(query)}`, {
      headers: { Authorization: `Bearer ${sessionStorage.token}` },
      signal: AbortSignal.timeout(question === "overview" ? 10000 : 60000),
    });
    if (reply.status === 401) signIn("", true);
    return reply.ok ? await reply.json() : null;
  } catch {
    return null;
  }
}
