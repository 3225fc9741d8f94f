package api

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
)

type gpuPage struct {
	page[gpu]
	Warnings []string `json:"warnings"`
}

type gpu struct {
	GPUID              string     `json:"gpu_id"`
	Node               string     `json:"node"`
	DeviceIndex        *int64     `json:"device_index"`
	ParentGPUID        *string    `json:"parent_gpu_id"`
	GPUName            *string    `json:"gpu_name"`
	State              live.State `json:"state"`
	TakesWork          bool       `json:"takes_work"`
	WhyClosed          *string    `json:"why_closed"`
	Drained            bool       `json:"drained"`
	Quarantined        bool       `json:"quarantined"`
	LastSeen           *time.Time `json:"last_seen"`
	UtilizationPercent *float64   `json:"utilization_percent"`
	MemoryUsedBytes    *float64   `json:"memory_used_bytes"`
	MemoryTotalBytes   *float64   `json:"memory_total_bytes"`
	PowerWatts         *float64   `json:"power_watts"`
	TemperatureCelsius *float64   `json:"temperature_celsius"`
	Owners             []owner    `json:"owners"`
	Simulated          bool       `json:"simulated"`
}

type owner struct {
	Workload           *string  `json:"workload"`
	UserName           *string  `json:"user_name"`
	AllocatedBy        *string  `json:"allocated_by"`
	UtilizationPercent *float64 `json:"utilization_percent"`
	MemoryUsedBytes    *float64 `json:"memory_used_bytes"`
}

// gpus lists the fleet as it is now, by id.
func (s *server) gpus(ctx context.Context, p *params) (gpuPage, error) {
	node := p.text("node")
	state := live.State(p.text("state"))
	words := live.Words(p.text("q"))
	simulated := p.simulated()
	after := p.cursor().After.ID
	limit := p.number("limit", defaultLimit, maxLimit)
	if err := p.check(); err != nil {
		return gpuPage{}, err
	}

	all, warnings := s.GPUs(ctx)
	var matching []*live.GPU
	for _, g := range all {
		matches := (node == "" || g.Node == node) &&
			(state == "" || g.State == state) &&
			(simulated == nil || g.Simulated == *simulated) &&
			g.Matches(words)
		if matches && g.ID > after {
			matching = append(matching, g)
		}
	}
	slices.SortFunc(matching, func(a, b *live.GPU) int { return strings.Compare(a.ID, b.ID) })

	result := gpuPage{Warnings: orNone(warnings)}
	result.Items = convertAll(matching[:min(len(matching), limit)], newGPU)
	if len(matching) > limit {
		result.Next = p.next(cursor{After: query.Position{ID: matching[limit-1].ID}})
	}
	return result, nil
}

func newGPU(g *live.GPU) gpu {
	return gpu{
		GPUID:              g.ID,
		Node:               g.Node,
		DeviceIndex:        g.Index,
		ParentGPUID:        optional.UnlessZero(g.Parent),
		GPUName:            optional.UnlessZero(g.Model),
		State:              g.State,
		TakesWork:          g.State.Reporting() && g.WhyClosed == "",
		WhyClosed:          optional.UnlessZero(g.WhyClosed),
		Drained:            g.Drain != nil,
		Quarantined:        g.Quarantine != nil,
		LastSeen:           inUTC(&g.Seen),
		UtilizationPercent: g.Utilization,
		MemoryUsedBytes:    g.MemoryUsed,
		MemoryTotalBytes:   g.MemoryTotal,
		PowerWatts:         g.Power,
		TemperatureCelsius: g.Temperature,
		Owners:             convertAll(g.Owners, newOwner),
		Simulated:          g.Simulated,
	}
}

func newOwner(o live.Owner) owner {
	return owner{
		Workload:           optional.UnlessZero(o.Workload),
		UserName:           optional.UnlessZero(o.User),
		AllocatedBy:        optional.UnlessZero(o.Source),
		UtilizationPercent: o.Utilization,
		MemoryUsedBytes:    o.Memory,
	}
}
