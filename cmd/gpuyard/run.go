package main

import (
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/job"
	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/schedulefile"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

type runFlags struct {
	request                grants.Request
	schedule               string
	wait, grace, probation units.Span
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run (--memory SIZE | --schedule FILE | --whole) [flags] -- COMMAND...",
		Short: "Wait for GPU memory on this node, and run a command on it",
		Long: `Run waits for a grant, starts the command on the granted GPUs, and gives the memory back at the end.
It sets CUDA_VISIBLE_DEVICES (or AMD's or Intel's counterpart), GPUYARD_GRANT_ID, GPUYARD_GRANT_BYTES and
GPUYARD_JOB_ID, and fills in {gpus}, {grant} and {job} in the command. A grant is cooperative: nothing enforces its size.

The exit status is the command's, or 75 if --wait ran out, or 1 if the job can never fit.`,
		Example: `  gpuyard run --memory 20GiB -- python train.py
  gpuyard run --whole --gpus 4 --wait 2h -- torchrun --nproc-per-node 4 train.py
  gpuyard run --memory 8GiB -- docker run --rm --gpus device={gpus} -l gpuyard.grant={grant} -l gpuyard.job={job} my-image`,
	}
	f := runFlags{grace: units.Span(30 * time.Second), probation: units.Span(10 * time.Second)}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the command's own flags are not ours
	flags.Var((*units.Size)(&f.request.Bytes), "memory", "memory on each GPU, such as 20GiB")
	flags.StringVar(&f.schedule, "schedule", "", "ask for the peak of the memory schedule in this `file`")
	flags.BoolVar(&f.request.Whole, "whole", false, "ask for GPUs that nobody else uses; --memory is then their least size")
	flags.IntVar(&f.request.GPUCount, "gpus", 1, "`number` of GPUs")
	flags.StringSliceVar(&f.request.GPUIDs, "gpu", nil, "insist on these GPUs, each by `UUID` or index")
	flags.StringVar(&f.request.Node, "node", "", "this node's `name`, as its producer gives it (default: the host name)")
	flags.Var(&f.wait, "wait", "give up, with status 75, after this long; 0 never queues (default: no limit)")
	flags.BoolVar(&f.request.Movable, "movable", false, "let the planner stop the command with SIGTERM and start it again on another GPU")
	flags.Var(&f.grace, "grace", "time to checkpoint between SIGTERM and SIGKILL, in a move or a forced cancel")
	flags.Var(&f.probation, "probation", "a moved command that fails within this time goes back to its old GPU")
	flags.BoolVar(&f.request.AllowSimulated, "allow-simulated", false, "accept a simulated GPU")
	nats := bindNATS(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := f.config(cmd, args)
		if err != nil {
			return err
		}
		if config.Bus, err = nats.connect("run"); err != nil {
			return err
		}
		defer config.Bus.Close()
		if status, err := job.Run(cmd.Context(), config); status != 0 {
			return exitError{status, err}
		}
		return nil
	}
	return cmd
}

func (f *runFlags) config(cmd *cobra.Command, args []string) (c job.Config, err error) {
	c = job.Config{Request: f.request, Command: args, Grace: time.Duration(f.grace), Probation: time.Duration(f.probation), Notes: cmd.ErrOrStderr()}
	r := &c.Request
	if cmd.Flags().Changed("wait") {
		c.Wait = (*time.Duration)(&f.wait)
	}
	if len(r.GPUIDs) > 0 && !typed(cmd, "gpus") {
		r.GPUCount = len(r.GPUIDs)
	}
	if err := f.check(c); err != nil {
		return c, err
	}
	if r.Node == "" {
		if r.Node, err = os.Hostname(); err != nil {
			return c, usagef("cannot read the host name (%w): give --node", err)
		}
	}
	for i, name := range r.GPUIDs {
		r.GPUIDs[i] = r.Node + "/" + strings.TrimPrefix(name, r.Node+"/")
	}
	if f.schedule != "" {
		projection, err := schedulefile.Load(f.schedule)
		if err != nil {
			return c, err
		}
		if r.Schedule = new(projection.Record()); !typed(cmd, "memory") {
			r.Bytes = projection.PeakBytes()
		}
	}
	return c, nil
}

func (f *runFlags) check(c job.Config) error {
	switch r := c.Request; {
	case len(c.Command) == 0:
		return usagef("give a command after --, as in: gpuyard run --memory 20GiB -- python train.py")
	case r.Bytes == 0 && f.schedule == "" && !r.Whole:
		return usagef("say how much the job needs, with --memory 20GiB, --schedule FILE or --whole")
	case r.Bytes > 0 && r.Bytes < 1<<10 && f.schedule == "":
		return usagef("--memory is %d bytes: add a unit, as in %dGiB", r.Bytes, r.Bytes)
	case r.GPUCount < 1 || len(r.GPUIDs) > 0 && len(r.GPUIDs) != r.GPUCount:
		return usagef("--gpus is %d: it counts the GPUs, from 1, and --gpu names particular ones", r.GPUCount)
	case r.Movable && r.GPUCount > 1:
		return usagef("only a job on one GPU can move: drop --movable or --gpus")
	}
	return nil
}
