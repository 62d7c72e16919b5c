import "./admin.css";
import { MailCheck } from "lucide-preact";
import { useLocation } from "preact-iso/router";
import { href, useQuery } from "~/address";
import { answer, api } from "~/api/client";
import { useLive } from "~/api/live";
import type { Schema } from "~/api/types";
import { Action } from "~/components/action";
import { asOptions, CopyButton, Select } from "~/components/inputs";
import { Card, Facts, Page } from "~/components/page";
import { PAGE_SIZE, Pager, useCursor } from "~/components/paging";
import { Empty, Loaded, Notice } from "~/components/states";
import { type Column, Detail, Name, Table } from "~/components/table";
import { When } from "~/components/time";
import { toast } from "~/components/toasts";
import { bytes, moment } from "~/format";
import { adminsOnly } from "./admins-only";

type Letter = Schema<"DeadLetter">;

const SERVICES: Letter["service"][] = [
  "gateway",
  "optimizer",
  "provisioner",
  "job-controller",
  "serve-controller",
  "log-aggregator",
  "billing",
  "alerts",
];
const OUTCOMES: Record<Schema<"Settled">["outcome"], string> = {
  handled: "has been handled",
  not_needed: "is dropped: a copy of it was handled, or it was withdrawn",
  discarded: "is discarded",
  settled_before: "had been replayed or discarded already",
};

const COLUMNS: Column<Letter>[] = [
  { head: "ID", minor: true, cell: ({ id }) => id },
  {
    head: "Message",
    cell: ({ id, subject, error }) => (
      <>
        <Name to={href(`/dead-letters/${id}`)} text={subject.replace(/^skybus\./, "")} />
        <Detail text={error} />
      </>
    ),
  },
  { head: "Service", minor: true, cell: ({ service }) => <span class="nowrap">{service}</span> },
  { head: "Set aside", minor: true, cell: ({ time }) => <When time={time} /> },
  { head: "Actions", kind: "actions", cell: (letter) => <Settle letter={letter} look="small" /> },
];

export const DeadLettersPage = adminsOnly("Dead letters", () => {
  const [asked, change] = useQuery();
  const cursor = useCursor();
  const service = SERVICES.find((name) => name === asked.service);
  const query = { service, after: Number(cursor.after) || 0, limit: PAGE_SIZE };
  const live = useLive(
    (signal) => answer(api.GET("/v1/dead-letters", { params: { query }, signal })),
    [query],
    { on: ["dead_letter"], every: 15, keepPrevious: true },
  );
  return (
    <Page
      title="Dead letters"
      subtitle="Messages that failed five times or could not be read, oldest first. They are kept for 30 days."
    >
      <div class="row">
        <Select
          label="Service"
          value={service ?? ""}
          options={[["", "All services"], ...asOptions(SERVICES)]}
          onChoose={(chosen) => change({ service: chosen, after: "" })}
        />
      </div>
      <Card flush>
        <Loaded live={live}>
          {(page) => (
            <>
              <Table
                label="Dead letters"
                columns={COLUMNS}
                rows={page.items}
                keyOf={({ id }) => id}
                empty={
                  <Empty icon={MailCheck} title="No dead letters">
                    {cursor.after
                      ? "None is left on this page."
                      : `No message of ${service ?? "any service"} is set aside.`}
                  </Empty>
                }
              />
              <Pager cursor={cursor} page={page} />
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
});

export const DeadLetterPage = adminsOnly("Dead letters", ({ id }: { id: string }) => {
  const { route } = useLocation();
  const params = { path: { letter_id: Number(id) } };
  const live = useLive(
    (signal) => answer(api.GET("/v1/dead-letters/{letter_id}", { params, signal })),
    [id],
    { on: ["dead_letter"] },
  );
  const list = href("/dead-letters");
  return (
    <Page
      title={`Dead letter ${id}`}
      trail={[["Dead letters", list]]}
      subtitle={live.data?.subject}
      actions={live.data && <Settle letter={live.data} onGone={() => route(list)} />}
    >
      <Loaded live={live}>{(letter) => <Opened letter={letter} />}</Loaded>
    </Page>
  );
});

function Opened({ letter }: { letter: Schema<"OpenedDeadLetter"> }) {
  const body = letter.messages?.map((message) => JSON.stringify(message, null, 2)).join("\n");
  return (
    <>
      <Notice tone="bad" title={`The ${letter.service} service could not handle it`}>
        {letter.error}
      </Notice>
      {letter.request_id && (
        <Notice tone="quiet" title="It cannot be replayed">
          Its request has failed, and later commands have passed it. Send that request anew.
        </Notice>
      )}
      <Card>
        <Facts
          facts={{
            "Set aside": moment(letter.time),
            Deliveries: letter.deliveries,
            Size: bytes(letter.size),
            Owner: letter.owner,
            Workspace: letter.workspace,
            Request: letter.request_id,
            Trace: letter.trace_id,
            Message: letter.message_id,
          }}
        />
      </Card>
      <Card title="Body" actions={body && <CopyButton text={body} label="Copy the body" />}>
        <p class="muted">
          {body
            ? "All text is masked but ids, names and statuses."
            : "It is not JSON, so it cannot be masked and is not shown."}
        </p>
        {body && <pre class="letter-text">{body}</pre>}
      </Card>
    </>
  );
}

function Settle(props: { letter: Letter; look?: "small"; onGone?: () => void }) {
  const { letter, look, onGone } = props;
  const params = { path: { letter_id: letter.id } };
  function report({ outcome }: Schema<"Settled">) {
    toast(`Dead letter ${letter.id} ${OUTCOMES[outcome]}.`);
    onGone?.();
  }
  return (
    <>
      {!letter.request_id && (
        <Action
          label="Replay"
          look={look}
          title={`Replay dead letter ${letter.id}?`}
          confirm="Replay"
          run={() =>
            answer(api.POST("/v1/dead-letters/{letter_id}/replay", { params })).then(report)
          }
        >
          <p>The {letter.service} service handles it now. If that fails again, it stays here.</p>
        </Action>
      )}
      <Action
        label="Discard"
        look={look}
        danger
        title={`Discard dead letter ${letter.id}?`}
        confirm="Discard"
        run={() => answer(api.DELETE("/v1/dead-letters/{letter_id}", { params })).then(report)}
      >
        <p>It is deleted, and the {letter.service} service will never handle it.</p>
      </Action>
    </>
  );
}
