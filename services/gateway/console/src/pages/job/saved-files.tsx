// A task's artifacts and its checkpoint.

import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import { answer, api, saveFile } from "~/api/client";
import { ApiError } from "~/api/errors";
import { useLive } from "~/api/live";
import type { Paged, Schema } from "~/api/types";
import { Segments } from "~/components/inputs";
import { Card } from "~/components/page";
import { PAGE_SIZE, Pager, useCursor } from "~/components/paging";
import { Empty, Loaded } from "~/components/states";
import { type Column, Table } from "~/components/table";
import { toast } from "~/components/toasts";
import { bytes } from "~/format";
import { taskPath } from "./reading";
import type { Task } from "./standing";

type Kind = "artifacts" | "checkpoint";
type SavedFile = Schema<"SavedFile">;

const LARGEST_DOWNLOAD = 512 * 2 ** 20; // The browser holds it in memory.
const KINDS = [
  ["artifacts", "Artifacts"],
  ["checkpoint", "Checkpoint"],
] as const;

export function SavedFiles({ task }: { task: Task }) {
  const [chosen, choose] = useState<Kind>();
  const artifacts = useFiles(task, "artifacts", task.ended_at);
  const hasArtifacts = artifacts.hasAny || Boolean(artifacts.live.error);
  const kind = (task.checkpoint_at && (hasArtifacts ? chosen : "checkpoint")) || "artifacts";
  const checkpoint = useFiles(
    task,
    "checkpoint",
    kind === "checkpoint" ? task.checkpoint_at : null,
  );
  if (!(hasArtifacts || task.checkpoint_at)) return null;
  const { live, cursor, hasAny } = kind === "artifacts" ? artifacts : checkpoint;
  const choice = hasArtifacts && task.checkpoint_at && (
    <Segments label="Kind of files" value={kind} options={KINDS} onChoose={choose} />
  );
  return (
    <Card title={kind === "artifacts" ? "Artifacts" : "Last checkpoint"} actions={choice} flush>
      <Loaded live={live}>
        {(page) => (
          <>
            <Table
              label="Saved files"
              columns={columnsOf(task, kind)}
              rows={page.items}
              keyOf={(file) => `${file.rank}/${file.path}`}
              empty={<Empty title={hasAny ? "This page has no files" : "It holds no files"} />}
            />
            <Pager cursor={cursor} page={page} />
            {hasAny && (
              <p class="pager muted">
                To fetch all:{" "}
                <code>
                  skybus jobs download {task.job_id} {task.index}
                  {kind === "checkpoint" && " --checkpoint"}
                </code>
              </p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}

/** `savedAt` is null while there can be none. */
function useFiles(task: Task, kind: Kind, savedAt: string | null) {
  const cursor = useCursor(`${kind}_after`);
  const query = { kind, after: cursor.after, limit: PAGE_SIZE };
  const path = taskPath(task.job_id, task.index);
  async function load(signal: AbortSignal): Promise<Paged<SavedFile>> {
    if (!savedAt) return { items: [], next: null };
    const read = (after?: string) => {
      const params = { path, query: { ...query, after } };
      return answer(api.GET("/v1/jobs/{job_id}/tasks/{task}/files", { params, signal }));
    };
    const { items, next } = await read(query.after).catch((error) => {
      if (!query.after || ApiError.from(error).status !== 404) throw error;
      return read(); // A newer save has replaced the one that was being paged.
    });
    return { items: items.filter((entry) => entry.kind === "file"), next };
  }
  const live = useLive(load, [path, query, savedAt], { keepPrevious: true });
  const hasAny = Boolean(savedAt && (live.data?.items.length || live.data?.next || cursor.after));
  return { live, cursor, hasAny };
}

function columnsOf(task: Task, kind: Kind): Column<SavedFile>[] {
  const rank: Column<SavedFile> = { head: "Rank", cell: (file) => file.rank, kind: "number" };
  const button = (file: SavedFile) => (
    <button
      type="button"
      class="button quiet small"
      aria-label={`Download ${file.path}`}
      onClick={() => download(task, kind, file)}
    >
      <Download />
    </button>
  );
  return [
    { head: "File", cell: (file) => file.path },
    ...(task.num_nodes > 1 ? [rank] : []),
    { head: "Size", cell: (file) => bytes(file.size), kind: "number" },
    { head: "Download", cell: button, kind: "actions" },
  ];
}

async function download(task: Task, kind: Kind, { path, digest, rank, size }: SavedFile) {
  if (size > LARGEST_DOWNLOAD) {
    return toast(
      `Use \`skybus jobs download\` for a file over ${bytes(LARGEST_DOWNLOAD)}.`,
      "warn",
    );
  }
  const params = { path: { ...taskPath(task.job_id, task.index), digest }, query: { kind, rank } };
  try {
    const call = api.GET("/v1/jobs/{job_id}/tasks/{task}/files/{digest}", {
      params,
      parseAs: "blob",
    });
    saveFile((await answer(call)) ?? new Blob(), path.slice(path.lastIndexOf("/") + 1));
  } catch (error) {
    toast(ApiError.from(error).message, "bad");
  }
}
