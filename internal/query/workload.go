package query

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// WorkloadMatch is a workload that a text may mean. A real and a simulated one of the same name are two matches.
type WorkloadMatch struct {
	Workload  string
	Simulated bool
	LastSeen  time.Time
}

// MatchWorkloads returns the workload that has the text as its full name. Failing that, it returns those that have it as
// a job id, a pod's name or a job's name, or as the beginning of a grant's id, the latest first.
func (db *DB) MatchWorkloads(ctx context.Context, text string, limit int) ([]WorkloadMatch, error) {
	const latest = `
		SELECT workload, simulated, max(last_seen) AS last_seen
		FROM mentions
		WHERE workload <> ''
		GROUP BY workload, simulated
		ORDER BY simulated, last_seen DESC, workload
		LIMIT @limit`
	search := Listing{Text: text, Limit: limit}

	// Only the full name has an index.
	exact, err := list[WorkloadMatch](ctx, db, `
		WITH mentions AS (
			SELECT workload, simulated, last_seen FROM gpuyard.workloads WHERE workload = @text
			UNION ALL
			SELECT workload, simulated, time FROM gpuyard.grants WHERE workload = @text
		)`+latest, search)
	if err != nil || len(exact) > 0 {
		return exact, err
	}

	// A pod's name is the part of the workload's name before its container. A job's id begins its first grant's.
	return list[WorkloadMatch](ctx, db, `
		WITH mentions AS (
			SELECT workload, simulated, last_seen
			FROM gpuyard.workloads
			WHERE strpos(workload, @text) > 0
			  AND @text IN (
				name,
				scope || '/' || name,
				split_part(name, '/', 1),
				scope || '/' || split_part(name, '/', 1),
				kind || ':' || scope || '/' || split_part(name, '/', 1)
			  )
			UNION ALL
			SELECT workload, simulated, time
			FROM gpuyard.grants
			WHERE name = @text
			   OR length(@text) >= 6 AND starts_with(grant_id, @text)
		)`+latest, search)
}

// WorkloadGrant is the latest step of a workload's grant.
type WorkloadGrant struct {
	Time       time.Time
	Action     string
	Open       bool
	Name       *string
	UserName   *string
	Reason     *string
	GPUCount   *int64
	GrantBytes *int64
	ExitCode   *int64
	Whole      bool
	// WaitMS is the longest wait of all the workload's grants.
	WaitMS *int64
}

// ownGrantSteps are the steps of a workload's grants, without those of a move's reservation that it never took over.
const ownGrantSteps = `
	WITH steps AS (
		SELECT
			time, grant_id, action, name, user_name, reason, gpu_count, grant_bytes, exit_code, whole, wait_ms,
			migration_id IS NULL OR bool_or(action = 'adopted') OVER (PARTITION BY grant_id) AS own
		FROM gpuyard.grants
		WHERE workload = @workload
		  AND simulated = @simulated
		  AND grant_id IS NOT NULL
	) `

// LatestGrant returns a workload's open grant, or else the one that ended last. It is nil if there is none.
func (db *DB) LatestGrant(ctx context.Context, workload string, simulated bool) (*WorkloadGrant, error) {
	rows, err := list[WorkloadGrant](ctx, db, ownGrantSteps+`
		SELECT *
		FROM (
			SELECT DISTINCT ON (grant_id)
				time, action, user_name, reason, gpu_count, grant_bytes, exit_code, whole,
				action NOT IN ('refused', 'released', 'expired') AS open,
				max(name) OVER () AS name,
				max(wait_ms) OVER () AS wait_ms
			FROM steps
			WHERE own
			ORDER BY grant_id, time DESC, `+grantStepRank+` DESC
		) latest
		ORDER BY open DESC, action = 'queued', time DESC
		LIMIT 1`, Listing{Workload: workload, Simulated: &simulated})
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return &rows[0], nil
}

// WorkloadAllocation sums up what one source gave a workload.
type WorkloadAllocation struct {
	// Source is a scheduler, or "grant".
	Source    string
	GPUIDs    []string
	StartedAt time.Time
}

// Allocations returns a row for each source that gave a workload GPUs.
func (db *DB) Allocations(ctx context.Context, workload string, simulated bool) ([]WorkloadAllocation, error) {
	return list[WorkloadAllocation](ctx, db, ownGrantSteps+`
		SELECT
			source,
			array_agg(DISTINCT gpu_id) AS gpu_ids,
			min(started_at) AS started_at
		FROM gpuyard.allocations
		WHERE workload = @workload
		  AND simulated = @simulated
		  AND (grant_id IS NULL OR grant_id IN (SELECT grant_id FROM steps WHERE own))
		GROUP BY source
		ORDER BY source`, Listing{Workload: workload, Simulated: &simulated})
}

// WorkloadScope narrows a read to a workload's GPUs and time.
type WorkloadScope struct {
	Workload  string
	Simulated bool
	GPUIDs    []string
	Since     time.Time
	Until     time.Time
}

// wholeHours widens the scope to whole hours, which are read from rollups and not from raw samples.
func (s WorkloadScope) wholeHours() WorkloadScope {
	s.Since = s.Since.Truncate(time.Hour)
	s.Until = s.Until.Truncate(time.Hour).Add(time.Hour)
	return s
}

func (s WorkloadScope) args() pgx.NamedArgs {
	return pgx.NamedArgs{
		"workload":  s.Workload,
		"simulated": s.Simulated,
		"gpus":      s.GPUIDs,
		"since":     s.Since,
		"until":     s.Until,
	}
}

// WorkloadGPU is what a workload had of one GPU or MIG slice, as gpuyard.usage counts it. Nil is unknown.
type WorkloadGPU struct {
	GPUID              string   `json:"gpu_id"`
	Node               string   `json:"node"`
	DeviceIndex        *int64   `json:"device_index"`
	GPUName            *string  `json:"gpu_name"`
	ParentGPUID        *string  `json:"parent_gpu_id"`
	AllocatedGPUHours  *float64 `json:"allocated_gpu_hours"`
	UsedGPUHours       *float64 `json:"used_gpu_hours"`
	UtilizationPercent *float64 `json:"utilization_percent"`
	PeakMemoryBytes    *int64   `json:"peak_memory_bytes"`
	Cost               *float64 `json:"cost"`
	// IntervalMS is the GPU's present cadence.
	IntervalMS *int64 `json:"-"`
}

// WorkloadGPUs returns a row for each of the scope's GPUs. It reads no other GPU's samples.
func (db *DB) WorkloadGPUs(ctx context.Context, scope WorkloadScope) ([]WorkloadGPU, error) {
	return collect[WorkloadGPU](ctx, db, `
		SELECT
			own.gpu_id,
			coalesce(g.node, split_part(own.gpu_id, '/', 1)) AS node,
			g.device_index, g.gpu_name, g.parent_gpu_id, g.interval_ms,
			h.allocated_gpu_hours, h.used_gpu_hours, h.utilization_percent, h.peak_memory_bytes,
			h.allocated_gpu_hours * gpuyard.price(coalesce(whole.gpu_name, g.gpu_name, '')) AS cost
		FROM unnest(@gpus::text[]) AS own (gpu_id)
		LEFT JOIN LATERAL (
			SELECT * FROM gpuyard.gpus WHERE gpu_id = own.gpu_id AND simulated = @simulated LIMIT 1
		) g ON true
		LEFT JOIN LATERAL (
			SELECT gpu_name FROM gpuyard.gpus WHERE gpu_id = g.parent_gpu_id AND simulated = @simulated LIMIT 1
		) whole ON true
		LEFT JOIN LATERAL gpuyard.holders(@since, @until, own.gpu_id) h
		  ON h.workload = @workload AND h.simulated = @simulated
		ORDER BY node, g.device_index, own.gpu_id`, pgx.QueryExecModeCacheDescribe, scope.wholeHours().args())
}

// WorkloadIdle returns a workload's row of the idle report, or a row of no idle time if it has none.
// Unlike the other reads of a scope, it takes longer on a larger fleet: gpuyard.idle reads every owner's rollups.
func (db *DB) WorkloadIdle(ctx context.Context, scope WorkloadScope) (IdleRow, error) {
	rows, err := collect[IdleRow](ctx, db, `
		SELECT *
		FROM gpuyard.idle(@since, @until)
		WHERE workload = @workload
		  AND simulated = @simulated`, scope.wholeHours().args())
	if err != nil || len(rows) == 0 {
		return IdleRow{}, err
	}
	return rows[0], nil
}

// WorkloadFault is a fault that a workload was there for.
type WorkloadFault struct {
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	// GPUID is nil for a fault of the whole node.
	GPUID       *string `json:"gpu_id"`
	DeviceIndex *int64  `json:"device_index"`
	Kind        string  `json:"kind"`
	Code        *int64  `json:"code"`
	Class       string  `json:"class"`
	Detail      string  `json:"detail"`
}

// WorkloadFaults returns the faults that name a workload, and those of a GPU or node that it held, or had been seen on
// within the margin before. Hardware faults come first, and then the latest. Only the first 200 in the scope are looked at.
func (db *DB) WorkloadFaults(ctx context.Context, scope WorkloadScope, margin time.Duration, limit int) ([]WorkloadFault, error) {
	args := scope.args()
	args["margin"] = margin
	args["limit"] = limit

	return collect[WorkloadFault](ctx, db, `
		WITH own AS (
			SELECT node, gpu_id, parent_gpu_id FROM gpuyard.gpus WHERE gpu_id = ANY (@gpus) AND simulated = @simulated
		)
		SELECT
			f.time, f.node, f.gpu_id, f.kind, f.code,
			coalesce(f.class, '') AS class,
			coalesce(f.detail, '') AS detail,
			(SELECT max(device_index) FROM gpuyard.gpus WHERE gpu_id = f.gpu_id AND simulated = @simulated) AS device_index
		FROM (
			SELECT *, class IS NOT DISTINCT FROM 'hardware' AS hardware
			FROM gpuyard.gpu_faults
			WHERE time BETWEEN @since AND @until
			  AND simulated = @simulated
			  AND kind NOT IN ('recovered', 'gap', 'unmeasured')
			  AND (class = 'hardware' OR workload IS NULL OR workload = @workload)
			  AND (
				gpu_id = ANY (@gpus::text[] || ARRAY(SELECT parent_gpu_id FROM own))
				OR gpu_id IS NULL AND node = ANY (ARRAY(SELECT node FROM own))
			  )
			ORDER BY hardware DESC, time DESC
			LIMIT 200
		) f
		WHERE f.workload = @workload
		   OR EXISTS (
			SELECT
			FROM gpuyard.allocations a
			WHERE a.workload = @workload
			  AND a.simulated = @simulated
			  AND a.source = 'grant'
			  AND a.gpu_id = f.gpu_id
			  AND tstzrange(a.started_at, a.ended_at + @margin::interval) @> f.time
		   )
		   OR EXISTS (
			SELECT
			FROM gpuyard.holders(f.time - @margin::interval, f.time + interval '1 ms', f.gpu_id, f.node) h
			WHERE h.workload = @workload
			  AND h.simulated = @simulated
		   )
		ORDER BY f.hardware DESC, f.time DESC
		LIMIT @limit`, pgx.QueryExecModeCacheDescribe, args)
}
