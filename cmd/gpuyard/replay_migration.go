package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner"
)

// migrationReplay is one call of `replay migration`.
type migrationReplay struct {
	cmd      *cobra.Command
	database *databaseFlags
	settings *plannerSettings

	policies, observe, moves, since, until string
	gpus                                   int
	memory                                 units.Size

	names   []string
	replays []*planner.Replay
}

func newReplayMigrationCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migration {TRACE | --since SPAN}",
		Short: "Try the planner's policies and settings on recorded demand",
		Long: `Simulate the planner on a trace, or on your own recorded trends. It runs the code that the planner runs.

TRACE is CSV with the columns time_s, workload, demand_percent and memory_mib, on an even grid, or - for standard input.
Demand above 100% of a GPU is lost, and so is a workload's while a move pauses it. A real GPU never shows more than 100%,
so on your own history compare overloaded_demand_percent, the share above the overload threshold.`,
		Example: `  gpuyard replay migration demand.csv --gpus 24 --gpu-memory 192GiB --policy never,default
  gpuyard replay migration --since 7d --min-gain 0.03`,
		Args: cobra.MaximumNArgs(1),
	}
	r := &migrationReplay{cmd: cmd, database: bindDatabase(cmd), settings: bindPlannerSettings(cmd, "policy"), memory: 192 << 30}
	output, flags := bindOutput(cmd), cmd.Flags()
	flags.StringVar(&r.policies, "policy", "", "policies to compare, with commas between (default: never,threshold,default, or default alone with --moves)")
	flags.IntVar(&r.gpus, "gpus", 24, "GPUs to lay a trace over")
	flags.Var(&r.memory, "gpu-memory", "memory of each of them")
	flags.StringVar(&r.observe, "observe", "demand", "what the planner is shown: demand, or only what was served")
	flags.StringVar(&r.moves, "moves", "", "write one policy's moves to this `file`, as CSV")
	flags.StringVar(&r.since, "since", "", "replay the database's trends from this `time`, such as 7d or 2026-01-31")
	flags.StringVar(&r.until, "until", "now", "and up to this `time`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := cmp.Or(r.check(args), r.prepare()); err != nil {
			return err
		}
		if err := r.run(args); err != nil {
			return err
		}
		return output.print(r.results())
	}
	return cmd
}

func (r *migrationReplay) check(args []string) error {
	switch {
	case len(args) == 0 && r.since == "" || len(args) == 1 && (typed(r.cmd, "since") || typed(r.cmd, "until")):
		return usagef("give either a trace, or --since to replay your own history")
	case len(args) == 0 && (typed(r.cmd, "gpus") || typed(r.cmd, "gpu-memory")):
		return usagef("--since replays the GPUs that were recorded: leave out --gpus and --gpu-memory")
	case r.gpus < 1 || r.gpus > 100_000:
		return usagef("--gpus is %d: give 1 to 100000", r.gpus)
	case r.memory < 1<<20 || r.memory > 1<<50:
		return usagef("--gpu-memory is %s: give a size with its unit, such as 80GiB", &r.memory)
	case r.observe != "demand" && r.observe != "served":
		return usagef("--observe is demand or served, not %q", r.observe)
	case r.moves != "" && strings.Contains(r.policies, ","):
		return usagef("--moves writes one policy's moves: give one --policy")
	case r.moves != "" && len(args) == 1 && sameFile(args[0], r.moves):
		return usagef("--moves names the trace itself: give another file")
	}
	return nil
}

func sameFile(a, b string) bool {
	x, err1 := os.Stat(a)
	y, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(x, y)
}

func (r *migrationReplay) prepare() error {
	policies := cmp.Or(r.policies, "never,threshold,default")
	if r.moves != "" {
		policies = cmp.Or(r.policies, "default")
	}
	for name := range strings.SplitSeq(policies, ",") {
		r.settings.given["policy"] = name
		settings, err := r.settings.read()
		if err != nil {
			return err
		}
		r.names, r.replays = append(r.names, strings.TrimSpace(name)), append(r.replays, planner.NewReplay(settings, r.observe == "served"))
	}
	return nil
}

// run plays every policy, and writes the moves only once that has worked.
func (r *migrationReplay) run(args []string) (err error) {
	moves := render.Table{Columns: []string{"time_s", "workload", "to_gpu"}}
	if r.moves != "" {
		r.replays[0].Moved = func(m planner.ReplayMove) {
			moves.Add(render.Text(m.Label), render.Text(m.Workload), render.Text(m.To))
		}
	}
	if len(args) == 1 {
		err = r.playTrace(r.cmd.Context(), args[0])
	} else {
		err = r.playHistory(r.cmd.Context())
	}
	if err != nil || r.moves == "" {
		return err
	}
	file, err := os.Create(r.moves)
	if err != nil {
		return fmt.Errorf("--moves: %w", err)
	}
	return errors.Join(moves.Write(file, render.FormatCSV), file.Close())
}

func (r *migrationReplay) play(frame *planner.ReplayFrame) {
	for _, replay := range r.replays {
		replay.Step(frame)
	}
}

func (r *migrationReplay) playTrace(ctx context.Context, path string) error {
	input := r.cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	frames, err := planner.ReadTrace(input, r.gpus, int64(r.memory))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for frame := range frames {
		if r.play(frame); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (r *migrationReplay) playHistory(ctx context.Context) error {
	since, err1 := units.ParseTime(r.since, time.Now())
	until, err2 := units.ParseTime(r.until, time.Now())
	if err := cmp.Or(err1, err2); err != nil {
		return usagef("--since and --until: %v", err)
	}
	db, err := r.database.open(ctx, 0)
	if err != nil {
		return err
	}
	defer db.Close()
	windows, simulated := 0, false
	recording := planner.Recording{Play: func(frame *planner.ReplayFrame) { windows++; r.play(frame) }}
	err = db.RecordedLoads(ctx, since, until, func(l *query.RecordedLoad) error {
		simulated = simulated || l.Simulated
		addRecordedLoad(&recording, l)
		return nil
	})
	if recording.Flush(); err != nil {
		return err
	} else if windows == 0 {
		return errors.New("no trend of that time has a GPU's utilisation and memory: check that `gpuyard trends` and the recorder run, or give an earlier --since")
	}
	fmt.Fprintf(r.cmd.ErrOrStderr(), "Replayed %d recorded windows.\n", windows)
	if simulated {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "They include simulated GPUs.")
	}
	return nil
}

func addRecordedLoad(recording *planner.Recording, l *query.RecordedLoad) {
	if l.Workload != "" {
		recording.AddWorkload(l.Time, planner.ReplaySample{Workload: l.Workload, Home: l.GPUID, Percent: l.Percent, Bytes: l.Bytes})
		return
	}
	gpu := planner.ReplayGPU{ID: l.GPUID, Node: l.Node, Model: l.Model, Vendor: events.Vendor(l.Vendor), Simulated: l.Simulated, Bytes: l.TotalBytes}
	recording.AddGPU(l.Time, time.Duration(l.WindowMS)*time.Millisecond, gpu, l.Percent, l.Bytes)
}

func (r *migrationReplay) results() render.Table {
	table := render.Table{Columns: []string{
		"policy", "lost_demand_percent", "moves", "refused_moves", "over_capacity_samples", "overloaded_demand_percent",
	}}
	share := func(percent float64) render.Cell {
		if math.IsNaN(percent) {
			return render.Cell{}
		}
		return render.Float(percent).Showing(fmt.Sprintf("%.3f", percent))
	}
	for i, replay := range r.replays {
		table.Add(render.Text(r.names[i]), share(replay.LostPercent()), render.Int(int64(replay.Moves)),
			render.Int(int64(replay.Refused)), render.Int(int64(replay.OverCapacity)), share(replay.OverloadedPercent()))
	}
	return table
}
