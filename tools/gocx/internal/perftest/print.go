package perftest

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gocx-project/gocx/ucs/status"
)

// A printer writes the output in the format that the flags select. It observes the client's trial.
type printer struct {
	*options
	stdout, stderr io.Writer
	err            error // the first failure to write to stdout

	heading string   // the latest, which a batch repeats only when it changes
	names   []string // of the batch's test that is running
}

const (
	tableRule = "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+\n"
	tableTop  = "+--------------+--------------+------------------------------+---------------------+-----------------------+\n"
	boxWidth  = len(tableRule) - len("|  |\n")
)

var boxRule = "+" + strings.Repeat("-", boxWidth+2) + "+\n"

func (p *printer) printf(format string, args ...any) {
	if _, err := fmt.Fprintf(p.stdout, format, args...); err != nil && p.err == nil {
		p.err = fmt.Errorf("writing the output: %w", err)
	}
}

// printNotice writes a diagnostic line to standard error.
func (p *printer) printNotice(format string, args ...any) {
	_, _ = fmt.Fprintln(p.stderr, "gocx perftest:", status.Printable(fmt.Sprintf(format, args...)))
}

// printDescription prints the box that says what is being run, all but its bottom line.
func (p *printer) printDescription(r *result) {
	lines := [][2]string{
		{"API:", string(r.test.layer)},
		{"Test:", r.test.title},
		{"Transport:", strings.Join(r.Transports, ", ")},
		{"Data layout:", r.layoutName()},
		{"Send memory:", r.SendMemory.String()},
		{"Recv memory:", r.RecvMemory.String()},
		{"Message size:", strconv.Itoa(r.Size)},
		{"Window size:", strconv.Itoa(r.Window)},
	}
	if strings.Contains(r.test.flags, "H") {
		lines = append(lines, [2]string{"AM header size:", strconv.Itoa(r.Header)})
	}
	if r.Threads > 1 {
		lines = append(lines, [2]string{"Threads:", strconv.Itoa(r.Threads)})
	}
	p.printf("%s", boxRule)
	for _, line := range lines {
		p.printf("| %-*s |\n", boxWidth, status.Printable(fmt.Sprintf("%-13s %s", line[0], line[1])))
	}
}

func (r *result) layoutName() string {
	switch datatypes := map[bool]string{false: "contig", true: "iov"}; {
	case r.SendVector || r.RecvVector:
		return datatypes[r.SendVector] + "," + datatypes[r.RecvVector]
	case r.test.layer == transportLayer && !r.test.op.oneSided():
		return r.Layout
	}
	return "(automatic)"
}

func (p *printer) onConnected(r *result) error {
	if p.json {
		return p.err
	}
	heading := p.tableHeading(r)
	p.names = r.Names
	if p.csv {
		var files []string
		for _, path := range p.batchFiles {
			files = append(files, filepath.Base(path))
		}
		heading = csvLine(files, "iterations", rankName(r.Rank)+"_percentile_lat", "avg_lat", "overall_lat", "avg_bw", "overall_bw", "avg_mr", "overall_mr")
	} else if p.host == "" && p.names == nil { // there is no server to do it
		p.printDescription(r)
	}
	if heading != p.heading {
		p.printf("%s", heading)
		p.heading = heading
	}
	if p.names != nil && !p.csv && !p.finalOnly {
		label := []rune("+" + p.getLabel())
		p.printf("%s%s", string(label), tableRule[min(len(label), len(tableRule)-len("+\n")):])
	}
	return p.err
}

func (p *printer) getLabel() string { return status.Printable(strings.Join(p.names, "/")) }

func (p *printer) tableHeading(r *result) string {
	time := " latency (usec)"
	stage := "Stage"
	if r.test.mode == streaming {
		time = "overhead (usec)"
	}
	if p.finalOnly {
		stage = " Test"
	}
	return fmt.Sprintf("%s|              |              |       %s        |   bandwidth (MB/s)  |  message rate (msg/s) |\n%s", tableTop, time, tableRule) +
		fmt.Sprintf("|    %s     | # iterations |%9s | average | overall |  average |  overall |  average  |  overall  |\n%s", stage, rankName(r.Rank)+"%ile", tableRule)
}

// csvLine keeps a user's names text, also where a spreadsheet would see a formula.
func csvLine(names []string, cells ...string) string {
	var record []string
	for _, name := range names {
		name = status.Printable(name)
		if strings.IndexAny(name, "=+-@") == 0 {
			name = "'" + name
		}
		record = append(record, name)
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{append(record, cells...)}) // writes to a Builder cannot fail
	return line.String()
}

// rankName has one decimal, or as many as were asked for.
func rankName(rank float64) string {
	name := strconv.FormatFloat(rank, 'f', -1, 64)
	if !strings.Contains(name, ".") {
		name += ".0"
	}
	return name
}

func (p *printer) onProgress(thread int, f resultRow, warmingUp bool) error {
	if warmingUp || p.json {
		return stderrObserver{out: p}.onProgress(thread, f, warmingUp)
	}
	if !p.finalOnly {
		p.printRow(fmt.Sprintf("[thread %d]", thread), f)
	}
	return p.err
}

// printFinal prints a result, but leaves a batch's JSON to be printed as one array.
func (p *printer) printFinal(r *result) {
	if p.finalOnly || p.json { // no rows came before it
		r.coverWholeRun()
	}
	switch {
	case p.json && r.Names != nil:
	case p.json:
		p.printJSON(r)
	case p.finalOnly:
		p.printRow(p.getLabel(), r.resultRow)
	default:
		p.printRow("Final:", r.resultRow)
	}
	p.explain(r)
}

func (p *printer) printRow(stage string, f resultRow) {
	cells := strings.Fields(fmt.Sprintf("%d %.3f %.3f %.3f %.2f %.2f %.0f %.0f",
		f.Done, f.PercentileLatency, f.RecentLatency, f.Latency, f.RecentBandwidth, f.Bandwidth, f.RecentRate, f.Rate))
	if p.csv {
		p.printf("%s", csvLine(p.names, cells...))
		return
	}
	line := stage // a long stage name narrows the iteration column
	for i, width := range []int{max(27-utf8.RuneCountInString(stage), 0), 10, 9, 9, 11, 10, 11, 11} {
		if p.commas {
			cells[i] = withCommas(cells[i])
		}
		line += fmt.Sprintf(" %*s", width, cells[i])
	}
	p.printf("%s\n", line)
}

// explain implements -X. It writes to standard error if standard output is CSV or JSON.
func (p *printer) explain(r *result) {
	if p.extra && (p.csv || p.json) {
		_, _ = io.WriteString(p.stderr, r.explanation)
	} else if p.extra {
		p.printf("\n%s", r.explanation)
	}
}

func (p *printer) printJSON(value any) {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		p.err = err
		return
	}
	p.printf("%s\n", text)
}

var leadingDigits = regexp.MustCompile(`^\d*`)

func withCommas(number string) string {
	for index := len(leadingDigits.FindString(number)) - 3; index > 0; index -= 3 {
		number = number[:index] + "," + number[index:]
	}
	return number
}

// A serverObserver prints only the description of a server's trial.
type serverObserver struct {
	nopObserver
	out *printer
}

func (a serverObserver) onConnected(r *result) error {
	a.out.printDescription(r)
	a.out.printf("%s", boxRule)
	return a.out.err
}

// A stderrObserver prints progress on standard error, where the output format has no row for it.
type stderrObserver struct {
	nopObserver
	out *printer
}

func (a stderrObserver) onProgress(thread int, f resultRow, warmingUp bool) error {
	stage := "running"
	if warmingUp {
		stage = "warming up"
	}
	if !a.out.finalOnly && thread == 0 {
		a.out.printNotice("%s: %d iterations in %.0f s", stage, f.Done, f.Seconds)
	}
	return nil
}
