package main

import (
	"strings"

	"github.com/spf13/cobra"
)

var registered = map[string][]func() *cobra.Command{}

// register adds a command under the root (""), or under "db" or "replay".
func register(parent string, build func() *cobra.Command) {
	registered[parent] = append(registered[parent], build)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "gpuyard",
		Short: "The flight recorder and control loop of a GPU fleet",
		Long: `gpuyard measures GPUs, routes LLM requests, grants GPU memory and moves workloads,
and keeps every measurement and decision in PostgreSQL. Begin with: gpuyard up --demo

Each flag has a variable: --nats-url is GPUYARD_NATS_URL. A flag beats its variable, which beats the env file.`,
		Version: version(), SilenceErrors: true, SilenceUsage: true,
	}
	bindSettings(root)
	db, replay := newGroup("db", "Look after the database"), newGroup("replay", "Try policies on a trace, in virtual time")
	root.AddCommand(db, replay)
	for name, parent := range map[string]*cobra.Command{"": root, "db": db, "replay": replay} {
		for _, build := range registered[name] {
			parent.AddCommand(build())
		}
	}
	return root
}

// newGroup is a command that only holds others.
func newGroup(name, short string, children ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		var names []string
		for _, child := range cmd.Commands() {
			names = append(names, child.Name())
		}
		return usagef("%s needs a subcommand: %s", name, strings.Join(names, ", "))
	}}
	group.AddCommand(children...)
	return group
}
