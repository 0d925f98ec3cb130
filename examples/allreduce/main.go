// Allreduce fits a line to points that are spread over the ranks, by averaging their gradients at each step.
//
// Start it with any launcher:
//
//	go build ./examples/allreduce
//	ferry run -n 4 -- ./allreduce
//	mpirun -n 4 ./allreduce
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/ferry-xfer/ferry/group"
)

const (
	pointsPerRank = 1000
	steps         = 100
	learningRate  = 0.5
)

type point struct{ x, y float64 }

type line struct{ slope, intercept float64 }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	cfg, err := group.FromEnv()
	if err != nil {
		return err
	}
	g, err := group.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close() //nolint:errcheck // nothing is left to send

	points := sample(g.Rank(), g.Size())
	var model line
	for step := range steps {
		gradient := model.gradient(points)
		if err := group.Allreduce(ctx, g, gradient, gradient, group.Sum); err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		// Every rank has the same bits in its sum, so the models never drift apart.
		model.slope -= learningRate * gradient[0] / float64(g.Size())
		model.intercept -= learningRate * gradient[1] / float64(g.Size())
	}
	fmt.Printf("rank %d of %d: y = %.2fx + %.2f\n", g.Rank(), g.Size(), model.slope, model.intercept)
	return nil
}

// sample returns noisy points near y = 3x + 2. Each rank has its own range of
// x, from -1 to 1.
func sample(rank, ranks int) []point {
	random := rand.New(rand.NewPCG(uint64(rank), 0))
	points := make([]point, pointsPerRank)
	for i := range points {
		x := 2*(float64(rank)+random.Float64())/float64(ranks) - 1
		points[i] = point{x, 3*x + 2 + 0.02*random.NormFloat64()}
	}
	return points
}

// gradient returns that of the mean squared error, by slope and by intercept.
func (l line) gradient(points []point) []float64 {
	gradient := make([]float64, 2)
	for _, p := range points {
		term := 2 * (l.slope*p.x + l.intercept - p.y) / float64(len(points))
		gradient[0] += term * p.x
		gradient[1] += term
	}
	return gradient
}
