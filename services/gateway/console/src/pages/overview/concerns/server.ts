// Skybus's own services, what has leaked or gone unhandled, and budgets.

import { href } from "~/address";
import { answer, api } from "~/api/client";
import { plural } from "~/format";
import { type Check, findingsIn, LIMIT } from "./concern";

export const health: Check = {
  subject: "Skybus's health",
  on: [],
  async find(signal) {
    const { services } = await answer(api.GET("/v1/health", { signal }));
    const ill = Object.entries(services).filter(([, state]) => state !== "ok");
    return {
      concerns: ill.map(([name, why]) => ({
        tone: "bad",
        title: `Skybus's ${name}`,
        state: "Unhealthy",
        why,
      })),
    };
  },
};

export const strays: Check = {
  subject: "stray machines",
  on: ["stray"],
  async find(signal) {
    const params = { query: { limit: LIMIT } };
    const { items, next } = await answer(api.GET("/v1/strays", { params, signal }));
    if (!items.length) return { concerns: [] };
    const title = `${next ? "Over " : ""}${plural(items.length, "stray machine")}`;
    const why = "They bear this server's tag, and no cluster has them. They may be costing money.";
    return { concerns: [{ tone: "bad", title, state: "Leaked", why, link: href("/infra") }] };
  },
};

export const deadLetters: Check = {
  subject: "dead letters",
  on: ["dead_letter"],
  async find(signal) {
    const params = { query: { limit: LIMIT } };
    const { items, next } = await answer(api.GET("/v1/dead-letters", { params, signal }));
    if (!items[0]) return { concerns: [] };
    const title = `${next ? "Over " : ""}${plural(items.length, "dead letter")}`;
    const link = href("/dead-letters");
    return { concerns: [{ tone: "bad", title, state: "Unhandled", why: items[0].error, link }] };
  },
};

export const budgets: Check = {
  subject: "budgets",
  on: ["budget"],
  async find(signal) {
    const page = await answer(api.GET("/v1/budgets", { signal }));
    const link = href("/budgets");
    return findingsIn(page, link, ({ name, status, reason }) => {
      const about = { title: `Budget ${name}`, why: reason, link };
      if (status === "EXCEEDED") return { ...about, tone: "bad", state: "Exceeded" };
      return status === "WARNING" ? { ...about, tone: "warn", state: "Near its limit" } : undefined;
    });
  },
};
