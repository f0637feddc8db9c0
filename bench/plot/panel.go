package main

import (
	"fmt"
	"image/color"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Ratios have a line at 1.
const ratioUnit = "times as fast"

// Lines differ in marker too, for readers who cannot tell the colors apart.
var (
	palette = []color.RGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {110, 110, 110, 255}, {204, 121, 167, 255}}
	markers = []draw.GlyphDrawer{draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.SquareGlyph{}, draw.TriangleGlyph{}, draw.CrossGlyph{}}
)

func init() { plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"} }

func newCurve(index int, points plotter.XYs) (*plotter.Line, *plotter.Scatter) {
	lineColor := palette[index%len(palette)]
	return &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: lineColor, Width: 1.4}},
		&plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: lineColor, Radius: 2.5, Shape: markers[index%len(markers)]}}
}

// newPanel draws one column's points. The axes span the whole row's, so that its panels can be compared.
func newPanel(row []point, column string, lines []string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = row[0].row+", "+column, "message size", row[0].unit
	p.X.Scale, p.Y.Scale = plot.LogScale{}, plot.LogScale{}
	p.X.Tick.Marker, p.Y.Tick.Marker = plot.TickerFunc(sizeTicks), plot.TickerFunc(valueTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{225}, color.Gray{225}
	p.Add(grid)
	for _, at := range row {
		p.X.Min, p.X.Max = min(p.X.Min, at.X/1.5), max(p.X.Max, at.X*1.5)
		p.Y.Min, p.Y.Max = min(p.Y.Min, at.Y/1.2), max(p.Y.Max, at.Y*1.2)
	}
	if row[0].unit == ratioUnit {
		p.Y.Min = min(p.Y.Min, 0.5)
		p.Add(&plotter.Line{XYs: plotter.XYs{{X: p.X.Min, Y: 1}, {X: p.X.Max, Y: 1}}, LineStyle: draw.LineStyle{Color: color.Black, Width: 1}})
	}
	for i := len(lines) - 1; i >= 0; i-- { // the first lies on top
		var points plotter.XYs
		for _, at := range filterPoints(row, func(at point) bool { return at.column == column && at.line == lines[i] }) {
			points = append(points, at.XY)
		}
		if len(points) > 0 {
			p.Add(newCurve(i, points))
		}
	}
	return p
}

// drawLegend puts the names side by side under the panels, where they hide no point.
func drawLegend(canvas draw.Canvas, lines []string) {
	step := canvas.Size().X / vg.Length(len(lines)+1)
	for i, name := range lines {
		legend := plot.NewLegend()
		legend.Left, legend.TextStyle.Font.Size = true, 10
		line, marks := newCurve(i, nil)
		legend.Add(name, line, marks)
		legend.Draw(draw.Crop(canvas, step*vg.Length(i)+step*2/3, 0, 7, 0))
	}
}

func sizeTicks(low, high float64) (ticks []plot.Tick) {
	for shift := 3; math.Ldexp(1, shift) <= high; shift++ {
		if size := math.Ldexp(1, shift); size >= low && (shift == 3 || shift%5 == 0 && shift > 5 || high < 32*low) {
			ticks = append(ticks, plot.Tick{Value: size, Label: fmt.Sprint(1<<(shift%10), " ", []string{"B", "KiB", "MiB", "GiB"}[min(shift/10, 3)])})
		}
	}
	return ticks
}

func valueTicks(low, high float64) (ticks []plot.Tick) {
	steps := []float64{1, 2, 5}
	if high > 1000*low {
		steps = steps[:1]
	}
	for exponent := int(math.Floor(math.Log10(low))); math.Pow10(exponent) <= high; exponent++ {
		for _, step := range steps {
			if v := step * math.Pow10(exponent); v >= low && v <= high {
				ticks = append(ticks, plot.Tick{Value: v, Label: fmt.Sprintf("%.*f", max(0, -exponent), v)})
			}
		}
	}
	return ticks
}
