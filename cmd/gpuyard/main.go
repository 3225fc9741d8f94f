// Command gpuyard is the flight recorder and control loop of a GPU fleet.
//
// Each subcommand has a file, which holds only its flags and wiring. The work is done by the services, and by the
// packages in this folder's internal.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/job"
	"github.com/gpuyard/gpuyard/internal/render"
)

// The exit statuses, besides 0 and those that `run` passes on.
const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	job.RunHelper()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, newRootCommand()))
}

// exitError ends the process with a chosen status. It prints nothing if err is nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

// usagef reports a wrong call.
func usagef(format string, args ...any) error {
	return exitError{code: exitUsage, err: fmt.Errorf(format, args...)}
}

// execute runs the command line, prints any error, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	// Cobra does not mark its own errors, such as an unknown flag. They are those that come before a command has begun.
	began := false
	eachCommand(root, func(cmd *cobra.Command) {
		run := cmd.RunE
		if run == nil {
			return
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			began = true
			return run(cmd, args)
		}
	})

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}

	exit, chosen := errors.AsType[exitError](err)
	if !chosen {
		exit = exitError{code: exitFailure, err: err}
		if !began {
			exit.code = exitUsage
		}
	}

	if exit.err != nil {
		printError(root.ErrOrStderr(), err)
		if exit.code == exitUsage {
			fmt.Fprintf(root.ErrOrStderr(), "See `%s --help`.\n", cmd.CommandPath())
		}
	}
	return exit.code
}

// printError keeps an error's lines, but no other control character, since its text may come from outside.
func printError(w io.Writer, err error) {
	fmt.Fprint(w, "gpuyard: ")
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		fmt.Fprintln(w, render.Safe(strings.ReplaceAll(line, "\t", "  ")))
	}
}

// eachCommand calls do with a command, and with every command under it.
func eachCommand(cmd *cobra.Command, do func(*cobra.Command)) {
	do(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, do)
	}
}
