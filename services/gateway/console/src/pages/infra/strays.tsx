import { answer, api } from "~/api/client";
import { useLive } from "~/api/live";
import type { Schema } from "~/api/types";
import { Action } from "~/components/action";
import { Card } from "~/components/page";
import { PAGE_SIZE, Pager, useCursor } from "~/components/paging";
import { Empty, Loaded } from "~/components/states";
import { type Column, Detail, Table } from "~/components/table";
import { When } from "~/components/time";
import { NONE, place } from "~/format";
import type { Site } from "./sites";

type Stray = Schema<"Stray">;

const COLUMNS: Column<Stray>[] = [
  {
    head: "Machine",
    cell: (stray) => (
      <>
        <strong>{stray.instance_id}</strong>
        <Detail text={stray.error ?? place(stray)} />
      </>
    ),
  },
  { head: "Tagged for cluster", minor: true, cell: (stray) => stray.cluster_name ?? NONE },
  { head: "Found", minor: true, cell: (stray) => <When time={stray.found_at} /> },
  {
    head: "Removal",
    cell: ({ remove_now, remove_at }) =>
      remove_now ? "Under way" : remove_at ? <When time={remove_at} /> : "Held after a restore",
  },
  {
    head: "Actions",
    kind: "actions",
    cell: ({ instance_id, remove_now }) =>
      !remove_now && (
        <Action
          label="Remove"
          look="small"
          danger
          title={`Terminate ${instance_id}?`}
          confirm="Terminate machine"
          done={`${instance_id} is being terminated.`}
          run={() => answer(api.POST("/v1/strays/remove", { body: { instances: [instance_id] } }))}
        >
          <p>Whatever runs on it ends, and its files are lost.</p>
        </Action>
      ),
  },
];

/** For admins. A site shows the card only if it has some. */
export function Strays({ site }: { site?: Site }) {
  const cursor = useCursor("strays_after");
  const query = { infra: site?.name, after: cursor.after, limit: PAGE_SIZE };
  const live = useLive(
    (signal) => answer(api.GET("/v1/strays", { params: { query }, signal })),
    [query],
    { on: ["stray"], every: 30, keepPrevious: true }, // Another workspace's have no event here.
  );
  if (site && !(live.data?.items.length || cursor.after)) return null;
  return (
    <Card title="Strays" flush>
      <Loaded live={live}>
        {(page) => (
          <>
            <Table
              label="Strays"
              columns={COLUMNS}
              rows={page.items}
              keyOf={(stray) => `${stray.cloud}/${stray.key}`}
              empty={
                <Empty title={cursor.after ? "There are no more" : "No machine has leaked"}>
                  One that has this server's tag and no record would show here.
                </Empty>
              }
            />
            <Pager cursor={cursor} page={page} />
          </>
        )}
      </Loaded>
    </Card>
  );
}
