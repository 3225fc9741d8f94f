// Command executor carries out the planner's moves with a command of your own.
//
//	go run ./examples/executor -prefix docker:batch/ ./move.sh
//
// The command gets MOVE_ID, MOVE_WORKLOAD, MOVE_FROM_GPU, MOVE_TO_GPU and MOVE_TO_NODE in its environment.
// It should exit with 0 once the workload runs on the target, and otherwise leave it running where it was.
// GPUYARD_NATS_URL says where gpuyard is.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/libs/client"
)

// reportTimeout is how long the executor keeps trying to tell the planner how a move ended.
const reportTimeout = 5 * time.Minute

func main() {
	prefix := flag.String("prefix", "", "how the workloads begin that the command can move, such as docker:batch/")
	node := flag.String("node", "", "move only workloads that leave this machine")
	flag.Parse()
	if *prefix == "" || flag.NArg() == 0 {
		log.Print("usage: executor -prefix PREFIX [-node NAME] COMMAND [ARGUMENT...]")
		os.Exit(2)
	}

	c, err := client.Connect(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// Moves run side by side, and the program waits for them before it exits.
	var moving sync.WaitGroup
	defer moving.Wait()

	c.WatchMoves(ctx, client.MoveFilter{Node: *node}, func(move client.Move) {
		if !canMove(move, *prefix) {
			return
		}

		moving.Go(func() {
			if err := execute(ctx, c, move, flag.Args()); err != nil {
				log.Print(err)
			}
		})
	})
}

// canMove reports whether a move is one for the command.
func canMove(move client.Move, prefix string) bool {
	// Jobs under `gpuyard run` move themselves, and a simulated workload has no process.
	if strings.HasPrefix(move.Workload, "run:") || move.Simulated {
		return false
	}
	return strings.HasPrefix(move.Workload, prefix)
}

// execute claims a move, runs the command, and reports the result. Only one executor gets the claim, and the others
// leave the workload alone. A move that has begun is finished, even after a signal.
func execute(ctx context.Context, c *client.Client, move client.Move, command []string) error {
	claim, err := c.ClaimMove(ctx, move.ID, "example-executor")
	if err != nil {
		return err
	}

	log.Printf("moving %q to %q: %q", move.Workload, move.ToGPUID, move.Reason)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(),
		"MOVE_ID="+move.ID,
		"MOVE_WORKLOAD="+move.Workload,
		"MOVE_FROM_GPU="+move.FromGPUID,
		"MOVE_TO_GPU="+move.ToGPUID,
		"MOVE_TO_NODE="+move.ToNode,
	)
	commandErr := cmd.Run()

	// The result is reported even if a signal has ended ctx meanwhile.
	reportCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
	defer cancel()
	if commandErr != nil {
		return claim.Fail(reportCtx, "the command failed: "+commandErr.Error())
	}
	return claim.Done(reportCtx)
}
