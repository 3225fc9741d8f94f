package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestGeneratedListOfCommandsAndFlags(t *testing.T) {
	var lines []string
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, cmd.CommandPath()+" --"+flag.Name+" "+flag.Value.Type())
			if flag.Shorthand != "" {
				lines = append(lines, cmd.CommandPath()+" -"+flag.Shorthand)
			}
		})
	})
	testkit.Recorded(t, "testdata/commands.txt", lines)
}

func TestGeneratedCommandReference(t *testing.T) {
	var page, index strings.Builder
	root, nats := newRootCommand(), &cobra.Command{}
	bindNATS(nats)
	isNATS := func(flag *pflag.Flag) bool { return nats.Flags().Lookup(flag.Name) != nil }
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd.HasSubCommands() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "gpuyard ")
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		fmt.Fprintf(&page, "\n## %s\n\n```text\n%s\n```\n", name, strings.Join(slices.DeleteFunc([]string{cmd.UseLine(), cmd.Long, cmd.Example}, func(s string) bool { return s == "" }), "\n\n"))
		if cmd.Flags().Lookup("nats-url") != nil {
			page.WriteString("\nIt takes the [NATS flags](#nats-flags).\n")
		}
		page.WriteString(flagTable(cmd.LocalFlags(), isNATS))
	})
	all := func(*pflag.Flag) bool { return false }
	testkit.Generated(t, "../../docs/reference/commands.md", `# Commands and settings

Written by `+"`make generate`. A flag beats its variable, which beats the env file, which beats the default. Data goes to\n"+
		"standard output and logs to standard error. The exit status is 0 for success, 1 for failure and 2 for a wrong call.\n\n"+
		"A size is such as `20GiB`, `20G` or `512 MiB`: `G`, `Gi` and `GiB` are 2^30 bytes, and `GB` is 10^9. A span is such as `90m` or `7d`.\n"+
		"A time is `now`, a span before now, or a date such as `2026-01-31` or `2026-01-31T08:00:00Z`.\n\n"+
		"| command | job |\n|---|---|\n"+index.String()+
		"\n## Flags of every command\n"+flagTable(root.PersistentFlags(), all)+
		"\n## NATS flags\n"+flagTable(nats.Flags(), all)+page.String())
}

func flagTable(flags *pflag.FlagSet, skip func(*pflag.Flag) bool) (rows string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || skip(flag) {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		preset := "`" + flag.DefValue + "`"
		if slices.Contains([]string{"", "0", "0s", "false", "[]"}, flag.DefValue) {
			preset = ""
		}
		rows += fmt.Sprintf("| `%s` | `%s` | %s | %s |\n", strings.TrimSpace("--"+flag.Name+" "+value), variableOf(flag.Name), preset,
			strings.NewReplacer("|", `\|`, "<", `\<`).Replace(usage))
	})
	if rows == "" {
		return ""
	}
	return "\n| flag | variable | default | meaning |\n|---|---|---|---|\n" + rows
}
