package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	samplesFile = "samples.json"
	pageFile    = "figures.md"
	plotsFolder = "plots"

	pageHead = "# Figures\n\n`make bench-docs` writes this page and its plots. The README of `bench/` has the method, and explains the cells' names.\n\n"
)

// publish writes the page and its plots into directory. plotter is the program of module bench/plot.
func (r report) publish(directory, plotter string) error {
	if err := os.MkdirAll(filepath.Join(directory, plotsFolder), 0o777); err != nil {
		return err
	}
	plots := ""
	for _, c := range charts {
		points := r.points(c)
		if len(points) == 0 {
			continue
		}
		var input bytes.Buffer
		if err := csv.NewWriter(&input).WriteAll(points); err != nil {
			return err
		}
		file := filepath.Join(plotsFolder, c.name+".svg")
		cmd := exec.Command(plotter, filepath.Join(directory, file))
		cmd.Stdin = &input
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("drawing %s: %s: %s", file, err.Error(), output)
		}
		plots += fmt.Sprintf("\n![%s](%s)\n", c.caption, file)
	}
	if plots != "" {
		plots = "\n## Plots\n" + plots
	}
	page := pageHead + r.introduction() + r.failures() + r.verdicts() + plots + r.losses() + r.cells()
	return os.WriteFile(filepath.Join(directory, pageFile), []byte(unpadded(page)), 0o666)
}
