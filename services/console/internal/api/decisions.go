package api

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
)

type grant struct {
	GrantID       string     `json:"grant_id"`
	State         string     `json:"state"`
	Action        string     `json:"action"`
	Time          time.Time  `json:"time"`
	Reason        *string    `json:"reason"`
	Workload      *string    `json:"workload"`
	Name          *string    `json:"name"`
	UserName      *string    `json:"user_name"`
	MigrationID   *string    `json:"migration_id"`
	GPUCount      *int64     `json:"gpu_count"`
	GPUIDs        []string   `json:"gpu_ids"`
	Whole         bool       `json:"whole"`
	GrantBytes    *int64     `json:"grant_bytes"`
	PeakUsedBytes *int64     `json:"peak_used_bytes"`
	WaitMS        *int64     `json:"wait_ms"`
	GrantedAt     *time.Time `json:"granted_at"`
	ExitCode      *int64     `json:"exit_code"`
	Simulated     bool       `json:"simulated"`
}

func (s *server) grants(ctx context.Context, p *params) (page[grant], error) {
	listing := p.listing()
	listing.State = p.choice("state", "waiting", "held", "ended", "refused")
	listing.User = p.text("user")
	if err := p.check(); err != nil {
		return page[grant]{}, err
	}

	rows, err := s.DB.ListGrants(ctx, listing)
	return pageAt(p, listing.Offset, listing.Limit-1, rows, newGrant), err
}

func newGrant(g query.GrantEntry) grant {
	return grant{
		GrantID:       g.GrantID,
		State:         g.State,
		Action:        g.Action,
		Time:          g.Time.UTC(),
		Reason:        g.Reason,
		Workload:      g.Workload,
		Name:          g.Name,
		UserName:      g.UserName,
		MigrationID:   g.MigrationID,
		GPUCount:      g.GPUCount,
		GPUIDs:        orNone(g.GPUIDs),
		Whole:         g.Whole,
		GrantBytes:    g.GrantBytes,
		PeakUsedBytes: g.PeakUsedBytes,
		WaitMS:        g.WaitMS,
		GrantedAt:     inUTC(g.GrantedAt),
		ExitCode:      g.ExitCode,
		Simulated:     g.Simulated,
	}
}

type migration struct {
	MigrationID          string    `json:"migration_id"`
	State                string    `json:"state"`
	Step                 string    `json:"step"`
	Proposed             time.Time `json:"proposed"`
	Workload             *string   `json:"workload"`
	FromGPUID            *string   `json:"from_gpu_id"`
	ToGPUID              *string   `json:"to_gpu_id"`
	ToNode               *string   `json:"to_node"`
	ToGPUIDs             []string  `json:"to_gpu_ids"`
	ToWorkload           *string   `json:"to_workload"`
	Scheduler            *string   `json:"scheduler"`
	Cause                *string   `json:"cause"`
	PredictedGainPercent *float64  `json:"predicted_gain_percent"`
	MeasuredGainPercent  *float64  `json:"measured_gain_percent"`
	Simulated            bool      `json:"simulated"`
}

func (s *server) migrations(ctx context.Context, p *params) (page[migration], error) {
	listing := p.listing()
	listing.State = p.choice("state", "advice", "pending", "done", "failed")
	listing.Node = p.text("node")
	listing.GPU = p.text("gpu")
	if err := p.check(); err != nil {
		return page[migration]{}, err
	}

	rows, err := s.DB.ListMoves(ctx, listing)
	return pageAt(p, listing.Offset, listing.Limit-1, rows, newMigration), err
}

func newMigration(m query.MoveEntry) migration {
	return migration{
		MigrationID:          m.MigrationID,
		State:                m.State,
		Step:                 m.Step,
		Proposed:             m.Time.UTC(),
		Workload:             optional.UnlessZero(m.Workload),
		FromGPUID:            optional.UnlessZero(m.FromGPUID),
		ToGPUID:              optional.UnlessZero(m.ToGPUID),
		ToNode:               m.ToNode,
		ToGPUIDs:             orNone(m.ToGPUIDs),
		ToWorkload:           m.ToWorkload,
		Scheduler:            m.Scheduler,
		Cause:                m.Cause,
		PredictedGainPercent: m.PredictedGainPercent,
		MeasuredGainPercent:  m.MeasuredGainPercent,
		Simulated:            m.Simulated,
	}
}
