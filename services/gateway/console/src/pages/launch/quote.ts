// What a plan would cost at its peak, as the user is asked to agree to it. Pure.

import type { Schema } from "~/api/types";
import { hardware, place, plural, sum } from "~/format";

export type AnyPlan = Schema<"JobPlan" | "LaunchPlan" | "ServicePlan" | "PoolPlan">;

export interface Quote {
  /** Dollars an hour that the launch adds at its peak, in the chosen places. Null if no machine is chosen. */
  price: number | null;
  /** The team's machines that fit it are taken, and it will wait for them. */
  waits: boolean;
  /** Somebody will bill for it. If not, the launch is told to switch on nothing that costs. */
  isPaid: boolean;
  isEstimate: boolean;
  /** Its boot disks are billed too, and are not in the price. */
  hasDisks: boolean;
  clouds: string[];
  what: string;
}

/** None if it cannot be launched. */
export function quoteOf(plan: AnyPlan): Quote | undefined {
  const tasks = plan.tasks.flatMap(({ choice, num_nodes }) =>
    choice ? [{ ...choice, nodes: num_nodes, price: choice.hourly_price * num_nodes }] : [],
  );
  const unfit = plan.tasks.filter((task) => !task.choice);
  const [first] = tasks;
  const about = {
    waits: unfit.length > 0,
    isPaid: tasks.some((task) => task.rented),
    isEstimate: tasks.some((task) => task.estimate),
    hasDisks: tasks.some((task) => task.disk_hourly_price),
    clouds: [...new Set(tasks.map((task) => task.cloud))],
  };
  if (about.waits) {
    // With leave to pay, a task that waits might later be rented a machine at a price never shown.
    if (about.isPaid || !unfit.every((task) => task.may_free_up)) return undefined;
    return { ...about, price: null, what: "The machines that fit it are taken, or do not answer" };
  }
  if (!first) return { ...about, price: null, what: "The pool may grow for it, within its limits" };
  const one = `${hardware(first, first.nodes)} on ${place(first)}`;
  if ("copies" in plan) {
    const total = sum(plan.copies);
    const many = `${plural(total, "task")}, up to ${plan.at_once} at a time`;
    const prices = tasks.map((task, index) => ({ ...task, copies: plan.copies[index] ?? 1 }));
    return { ...about, price: dearest(prices, plan.at_once), what: total === 1 ? one : many };
  }
  if ("replicas" in plan || "workers" in plan) {
    const [most, noun] = "replicas" in plan ? [plan.replicas, "replica"] : [plan.workers, "worker"];
    return { ...about, price: first.price * most, what: `Up to ${plural(most, noun)} of ${one}` };
  }
  const isPaid = about.isPaid && plan.added_nodes > 0;
  const hasDisks = about.hasDisks && plan.added_nodes > 0;
  return { ...about, isPaid, hasDisks, price: first.hourly_price * plan.added_nodes, what: one };
}

function dearest(tasks: { price: number; copies: number }[], atOnce: number): number {
  let total = 0;
  let room = atOnce;
  for (const { price, copies } of tasks.toSorted((a, b) => b.price - a.price)) {
    const running = Math.min(copies, room);
    total += price * running;
    room -= running;
  }
  return total;
}
