// Command plot draws curves by message size, on logarithmic axes.
//
//	plot FILE.svg < POINTS.csv
//
// The file's extension chooses the format. A point has the fields row, column, unit,
// line, bytes and value. Row and column name its panel.
package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"image/color"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	panelWidth, panelHeight = 330, 240
	legendHeight            = 26
)

type point struct {
	row, column, unit, line string
	plotter.XY
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "plot:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: plot FILE.svg < POINTS.csv")
	}
	points, err := readPoints(os.Stdin)
	if err != nil {
		return err
	}
	image, err := render(points, strings.TrimPrefix(filepath.Ext(args[0]), "."))
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if _, err := image.WriteTo(&out); err != nil {
		return err
	}
	if filepath.Ext(args[0]) == ".svg" {
		return os.WriteFile(args[0], []byte(svgStyles.Replace(out.String())), 0o666)
	}
	return os.WriteFile(args[0], out.Bytes(), 0o666)
}

// svgStyles names fonts of the same widths for readers who lack Liberation, and drops what is the default.
var svgStyles = strings.NewReplacer("Liberation Sans;", "Liberation Sans,Arial,sans-serif;",
	"font-variant:normal;font-weight:normal;font-style:normal;", "")

func readPoints(input io.Reader) (points []point, err error) {
	reader := csv.NewReader(input)
	reader.FieldsPerRecord = 6
	records, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	for i, r := range records {
		x, _ := strconv.ParseFloat(r[4], 64)
		y, _ := strconv.ParseFloat(r[5], 64)
		if !(x > 0 && y > 0) || plotter.CheckFloats(x, y) != nil {
			return nil, fmt.Errorf("point %d: %q and %q are not both positive numbers", i+1, r[4], r[5])
		}
		points = append(points, point{r[0], r[1], r[2], r[3], plotter.XY{X: x, Y: y}})
	}
	if len(points) == 0 {
		return nil, errors.New("no points")
	}
	return points, nil
}

// distinctValues keeps the order of first appearance.
func distinctValues(points []point, field func(point) string) (names []string) {
	for _, p := range points {
		if !slices.Contains(names, field(p)) {
			names = append(names, field(p))
		}
	}
	return names
}

func filterPoints(points []point, keep func(point) bool) []point {
	return slices.DeleteFunc(slices.Clone(points), func(p point) bool { return !keep(p) })
}

func render(points []point, format string) (io.WriterTo, error) {
	rows := distinctValues(points, func(p point) string { return p.row })
	columns := distinctValues(points, func(p point) string { return p.column })
	lines := distinctValues(points, func(p point) string { return p.line })
	panels := make([][]*plot.Plot, len(rows))
	for i, row := range rows {
		for _, column := range columns {
			panels[i] = append(panels[i], newPanel(filterPoints(points, func(p point) bool { return p.row == row }), column, lines))
		}
	}
	width := vg.Length(max(panelWidth*len(columns), 1.5*panelWidth))
	image, err := draw.NewFormattedCanvas(width, vg.Length(panelHeight*len(rows)+legendHeight), format)
	if err != nil {
		return nil, err
	}
	canvas := draw.New(image)
	canvas.SetColor(color.White) // a dark page would hide the labels
	canvas.Fill(canvas.Path())
	tiles := draw.Tiles{Rows: len(rows), Cols: len(columns), PadX: 14, PadY: 14, PadTop: 6, PadLeft: 6, PadRight: 10, PadBottom: legendHeight}
	for i, row := range plot.Align(panels, tiles, canvas) {
		for j, canvas := range row {
			panels[i][j].Draw(canvas)
		}
	}
	drawLegend(canvas, lines)
	return image, nil
}
