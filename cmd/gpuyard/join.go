package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/join"
	"github.com/gpuyard/gpuyard/internal/access"
)

func newJoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join [FILE]",
		Short: "Join this GPU machine to a deployment",
		Long: `Reads what "gpuyard invite" printed, from FILE or standard input, and checks that it works.
It then writes producer.env, for root, and client.env, with which every user can run "top" and "run",
and starts the producer under systemd.`,
		Args:        cobra.MaximumNArgs(1),
		Annotations: map[string]string{noEnvFile: ""},
	}
	dir := cmd.Flags().String("config-dir", access.ConfigDir,
		"`folder` for the credentials; with any other, nothing is started")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := "-"
		if len(args) == 1 {
			path = args[0]
		}
		if strings.Contains(path, access.InvitationPrefix) {
			return usagef("other users can read a command's arguments: run `gpuyard join` alone, and paste the invitation")
		}

		invitation, err := join.ReadInvitation(path, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return join.Run(cmd.Context(), join.Config{Invitation: invitation, Dir: *dir, Notes: cmd.ErrOrStderr()})
	}
	return cmd
}
