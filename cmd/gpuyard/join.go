package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/textfile"
)

const maxInvitation = 64 << 10

func newJoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "join [FILE]", Short: "Join this GPU machine to a deployment",
		Long: `Reads what "gpuyard invite" printed, from FILE or standard input, and checks that it works.
It then writes producer.env, for root, and client.env, with which every user can run "top" and "run",
and starts the producer under systemd.`,
		Args: cobra.MaximumNArgs(1), Annotations: map[string]string{noEnvFile: ""},
	}
	dir := cmd.Flags().String("config-dir", access.ConfigDir, "`folder` for the credentials; with any other, nothing is started")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := readInvitation(cmd, args)
		if err != nil {
			return err
		}
		invitation, err := access.ParseInvitation(string(text))
		if err != nil {
			return err
		}
		return join(cmd, invitation, *dir)
	}
	return cmd
}

func readInvitation(cmd *cobra.Command, args []string) ([]byte, error) {
	switch stdin := int(os.Stdin.Fd()); {
	case len(args) == 1 && strings.Contains(args[0], access.InvitationPrefix):
		return nil, usagef("other users can read a command's arguments: run `gpuyard join` alone, and paste the invitation")
	case len(args) == 1 && args[0] != "-":
		return textfile.Read(args[0], maxInvitation)
	case term.IsTerminal(stdin):
		cmd.PrintErr("Paste the invitation (it is not shown), then press Enter: ")
		defer cmd.PrintErrln()
		return term.ReadPassword(stdin)
	}
	return io.ReadAll(textfile.NewReader(io.LimitReader(cmd.InOrStdin(), maxInvitation)))
}

func join(cmd *cobra.Command, invitation access.Invitation, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if err := tryInvitation(invitation); err != nil {
		return err
	}
	if err := invitation.Install(dir); errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this with sudo", err)
	} else if err != nil {
		return err
	}
	cmd.PrintErrf("Joined %s. The credentials are in %s.\n", strings.Join(invitation.Servers, ", "), dir)
	if _, err := os.Stat("/run/systemd/system"); err != nil || dir != access.ConfigDir {
		cmd.PrintErrf("Start measuring with: gpuyard producer --env-file %s\n", filepath.Join(dir, "producer.env"))
		return nil
	}
	return startProducer(cmd)
}

// tryInvitation comes first, so that a bad invitation leaves a joined machine as it was.
func tryInvitation(invitation access.Invitation) error {
	dir, err := os.MkdirTemp("", "gpuyard-join-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	authority, err := invitation.WriteAuthority(dir)
	if err != nil {
		return err
	}
	for _, role := range []access.Role{access.Producer, access.User} {
		b, err := bus.Connect(bus.Options{URL: invitation.URL(role), CA: authority, TLSName: access.ServerName, Name: "gpuyard join"})
		if err != nil {
			return fmt.Errorf("cannot join %s: %w\nAsk for a new invitation if this one is old. The server must listen beyond loopback: "+
				"GPUYARD_NATS_BIND under compose, or `gpuyard up --nats-listen`", strings.Join(invitation.Servers, ", "), cause(err))
		}
		b.Close()
	}
	return nil
}

// cause drops the advice that is meant for other commands.
func cause(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}

func startProducer(cmd *cobra.Command) error {
	for _, verb := range []string{"enable", "restart"} {
		if output, err := exec.CommandContext(cmd.Context(), "systemctl", verb, "gpuyard-producer.service").CombinedOutput(); err != nil {
			return fmt.Errorf("systemctl %s gpuyard-producer: %w: %s\nThe unit comes with the package and the tarball", verb, err, output)
		}
	}
	cmd.PrintErrln("The producer is started. See it with `gpuyard top`, or its log with `journalctl -u gpuyard-producer`.")
	return nil
}
