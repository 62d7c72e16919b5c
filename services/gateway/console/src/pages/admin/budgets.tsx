import { Wallet } from "lucide-preact";
import { allPages, answer, api } from "~/api/client";
import { useLive } from "~/api/live";
import type { Schema } from "~/api/types";
import { Action } from "~/components/action";
import { BudgetUse } from "~/components/budget-use";
import { ListSearch } from "~/components/inputs";
import { Card, Page } from "~/components/page";
import { Empty, Loaded, Notice } from "~/components/states";
import { Status } from "~/components/status";
import { When } from "~/components/time";
import { plural } from "~/format";
import { useSession } from "~/session/session";
import { BudgetForm } from "./budget-form";
import { Found, WHOLE } from "./short-list";

type Budget = Schema<"Budget">;

const OUTCOMES = { refuse: "is refused", queue: "waits for room", warn: "is only warned" };

export function BudgetsPage() {
  const { isAdmin } = useSession();
  const live = useLive(
    (signal) =>
      allPages((after) => {
        const query = { ...WHOLE, all_users: isAdmin, after };
        return answer(api.GET("/v1/budgets", { params: { query }, signal }));
      }),
    [isAdmin],
    { on: ["budget", "cluster"], every: 15, apart: 1 },
  );
  return (
    <Page
      title="Budgets"
      subtitle={
        isAdmin
          ? "Limits on every user and workspace. A launch must fit all that bind it."
          : "The limits that bind you in this workspace. An admin sets them."
      }
      actions={isAdmin && <BudgetForm />}
    >
      <Loaded live={live}>
        {(budgets) => (budgets.length ? <Budgets budgets={budgets} /> : <NoBudgets />)}
      </Loaded>
    </Page>
  );
}

function Budgets({ budgets }: { budgets: Budget[] }) {
  return (
    <>
      <div class="row">
        <ListSearch label="Search budgets" />
      </div>
      <Found rows={budgets} textOf={({ name, target, status }) => [name, target, status]}>
        {(shown) => (
          <div class="budgets">
            {shown.map((budget) => (
              <BudgetCard key={budget.id} budget={budget} />
            ))}
          </div>
        )}
      </Found>
    </>
  );
}

function NoBudgets() {
  const { isAdmin } = useSession();
  return (
    <Card>
      <Empty icon={Wallet} title={isAdmin ? "No budgets" : "No budget binds you here"}>
        A budget caps what a user or a workspace may spend in a period or an hour, or how many GPUs
        it may hold.
      </Empty>
    </Card>
  );
}

function BudgetCard({ budget }: { budget: Budget }) {
  const { isAdmin } = useSession();
  const { name, status, waiting } = budget;
  return (
    <Card title={name} actions={<Status status={status} />}>
      <p class="muted holder">
        For {budget.scope} <strong>{budget.target}</strong>. A launch that does not fit{" "}
        {OUTCOMES[budget.action]}.{budget.stop_running && " Past a limit, clusters are stopped."}
      </p>
      <BudgetUse budget={budget} />
      {waiting > 0 && (
        <Notice tone="warn">{plural(waiting, "cluster waits", "clusters wait")} for room.</Notice>
      )}
      <div class="row spread">
        <span class="muted small holder">
          Set by {budget.set_by}
          {budget.dollars != null && (
            <>
              {" · starts over "}
              <When time={budget.period_end} />
            </>
          )}
        </span>
        {isAdmin && (
          <div class="row">
            <BudgetForm budget={budget} />
            <DeleteBudget name={name} />
          </div>
        )}
      </div>
    </Card>
  );
}

function DeleteBudget({ name }: { name: string }) {
  return (
    <Action
      label="Delete"
      look="small"
      danger
      title={`Delete budget ${name}?`}
      confirm="Delete budget"
      done={`Budget ${name} is deleted.`}
      run={() => answer(api.DELETE("/v1/budgets/{name}", { params: { path: { name } } }))}
    >
      <p>Its limits end, and whatever waits in its queue is launched.</p>
    </Action>
  );
}
