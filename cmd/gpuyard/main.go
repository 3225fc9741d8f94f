// Command gpuyard is the flight recorder and control loop of a GPU fleet. Each subcommand has a file, which only wires.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/render"
)

func main() {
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

const exitUsage = 2

// usagef reports a wrong call.
func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// execute returns the exit status. An error that comes before a command has begun is a wrong call.
func execute(ctx context.Context, root *cobra.Command) int {
	began := false
	eachCommand(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error { began = true; return run(cmd, args) }
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, chosen := errors.AsType[exitError](err)
	if !chosen {
		if exit = (exitError{1, err}); !began {
			exit.code = exitUsage
		}
	}
	if exit.err != nil {
		fmt.Fprint(root.ErrOrStderr(), "gpuyard: ")
		for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
			fmt.Fprintln(root.ErrOrStderr(), render.Safe(strings.ReplaceAll(line, "\t", "  ")))
		}
		if exit.code == exitUsage {
			fmt.Fprintf(root.ErrOrStderr(), "See `%s --help`.\n", cmd.CommandPath())
		}
	}
	return exit.code
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}
