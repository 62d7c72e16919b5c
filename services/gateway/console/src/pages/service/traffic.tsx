import { useQuery } from "~/address";
import { answer, api } from "~/api/client";
import { useLive } from "~/api/live";
import type { Schema } from "~/api/types";
import { Chart } from "~/components/chart";
import { Segments } from "~/components/inputs";
import { Card } from "~/components/page";
import { Loaded } from "~/components/states";
import { count, duration } from "~/format";

const HOUR = 3600;
const RANGES: Record<string, number> = {
  "15m": HOUR / 4,
  "1h": HOUR,
  "6h": 6 * HOUR,
  "24h": 24 * HOUR,
  "7d": 7 * 24 * HOUR,
  "30d": 30 * 24 * HOUR,
};
const USUAL = "1h";

/** A request an hour must not read as none. */
export function rate(perSecond: number): string {
  return count(perSecond, perSecond < 0.1 ? 4 : perSecond < 10 ? 2 : 0);
}

export function Traffic({ name }: { name: string }) {
  const [query, change] = useQuery();
  const range = Object.keys(RANGES).find((each) => each === query.range) ?? USUAL;
  const seconds = RANGES[range] ?? HOUR;
  const params = { path: { name }, query: { since: `${seconds}s` } };
  const live = useLive(
    (signal) => answer(api.GET("/v1/services/{name}/history", { params, signal })),
    [name, seconds],
    {
      on: (event) => event.noun === "service" && event.data.name === name,
      every: seconds > HOUR ? 30 : 5,
      keepPrevious: true,
    },
  );
  const ranges = (
    <Segments
      label="Range"
      value={range}
      options={Object.keys(RANGES).map((each) => [each, each] as const)}
      onChoose={(chosen) => change({ range: chosen === USUAL ? null : chosen })}
    />
  );
  return (
    <Card title="Traffic" actions={ranges}>
      <Loaded live={live}>{(history) => <Charts history={history} />}</Loaded>
    </Card>
  );
}

function Charts({ history: { points, step_seconds } }: { history: Schema<"ServiceHistory"> }) {
  const times = points.map((point) => Date.parse(point.time) / 1000);
  const of = (
    label: string,
    key: Exclude<keyof Schema<"HistoryPoint">, "time">,
    colour?: string,
  ) => ({
    label,
    values: points.map((point) => point[key]),
    colour,
  });
  const charts = [
    {
      label: "Requests a second",
      format: rate,
      series: [of("All", "requests_per_second"), of("Errors", "errors_per_second", "--bad")],
    },
    {
      label: "Latency to the first byte",
      format: duration,
      series: [
        of("Median", "latency_p50_seconds"),
        of("95th", "latency_p95_seconds"),
        of("99th", "latency_p99_seconds"),
      ],
    },
    {
      label: "Replicas over time",
      format: (value: number) => (Number.isInteger(value) ? count(value) : ""),
      kind: "steps" as const,
      series: [
        of("Ready", "ready_replicas", "--good"),
        of("Wanted", "target_replicas", "--series-6"),
      ],
    },
  ];
  return (
    <>
      <div class="service-charts">
        {charts.map(({ format, ...chart }) => (
          <div key={chart.label} class="stack tight">
            <h3>{chart.label}</h3>
            <Chart {...chart} times={times} format={(value) => format(value)} />
          </div>
        ))}
      </div>
      <p class="muted small">
        Each point covers {duration(step_seconds)}. Errors are answers of 500 and above.
      </p>
    </>
  );
}
