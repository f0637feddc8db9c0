package config_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/config"
)

// checkParser parses each text of good to its value, and each of bad to an error that contains its phrase.
func checkParser[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, expected := range good {
		got, err := parse(text)
		if diff := cmp.Diff(expected, got); err != nil || diff != "" {
			t.Errorf("%q: error %v (-expected +got):\n%s", text, err, diff)
		}
	}
	for text, phrase := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: got %v, %v; expected an error with %q", text, got, err, phrase)
		}
	}
}

func TestSize(t *testing.T) {
	checkParser(t, func(text string) (int, error) { return config.ParseAutoInf(text, config.ParseSize) },
		map[string]int{
			"0": 0, "010": 10, "512b": 512, "8k": 8192, " 8 KB\r": 8192, "1.5M": 3 << 19, "4GiB": 4 << 30, ".5k": 512, "1.k": 1024,
			"9223372036854775806": math.MaxInt - 1, "Auto": config.Auto, "INF": config.Inf,
		},
		map[string]string{
			"": "expected a size", "-1": "expected a size", "1e3": "expected a size", "8k8": "expected a size", "8kk": `nearest valid value is "k"`,
			"atuo": `"auto"`, "infi": `"inf"`, "9223372036854775808": "too large", "8388608T": "too large",
		})
}

func TestDuration(t *testing.T) {
	checkParser(t, config.ParseDuration,
		map[string]time.Duration{
			"20": 20 * time.Second, "1.5m": 90 * time.Second, "500 MS": 500 * time.Millisecond,
			"20000000.00us": 20 * time.Second, "0.3s": 300 * time.Millisecond, "7ns": 7,
		},
		map[string]string{"-1s": "expected a time", "5sec": `"s"`, "nan": "expected a time", "9999999h": "too large"})
}

func TestCount(t *testing.T) {
	checkParser(t, func(text string) (int, error) { return config.ParseCount(text, 1, 10) },
		map[string]int{"1": 1, " 10 ": 10},
		map[string]string{"0": "from 1 to 10", "11": "from 1 to 10", "2.5": "an integer", "18446744073709551617": "from 1 to 10"})
}

func TestBool(t *testing.T) {
	checkParser(t, config.ParseBool,
		map[string]bool{"y": true, "YES": true, "On": true, "1": true, "n": false, " off ": false, "false": false, "0": false},
		map[string]string{"yse": `"y"`, "flase": `"false"`})
}

func TestParseList(t *testing.T) {
	checkParser(t, config.ParseList,
		map[string]config.List{
			"ALL":            {Except: true},
			"a,all":          {Except: true},
			" a , B,,":       {Names: []string{"a", "B"}},
			" ^ a, ^b":       {Names: []string{"a", "b"}, Except: true},
			"mlx5_[9-10]:1,": {Names: []string{"mlx5_9:1", "mlx5_10:1"}},
		},
		map[string]string{
			",": "missing", "^": "missing", "a,^b": "at the start", "^all": "nothing",
			"e[1": "not a range", "e[2-1]": "ascending", "e[0-1024]": "at most 1024", "e[0-99999999999999999999]": "not a range",
		})
}

func TestKeyed(t *testing.T) {
	checkParser(t, func(text string) ([]string, error) { return config.ParseKeyed(text, "z", "intra", "inter") },
		map[string][]string{"1": {"1", "1"}, "INTER : 2": {"z", "2"}, "intra:1, 2": {"1", "2"}, "inter:2,intra:1": {"1", "2"}},
		map[string]string{"intr:1": `"intra"`, "1,2": "the same", "inter:1,inter:2": "the same"})
}

func FuzzFormatsReadBack(f *testing.F) {
	for _, n := range []int{0, 1, 1000, 1024, 1536, 90e9, 1 << 50, math.MaxInt} {
		f.Add(n)
	}
	f.Fuzz(func(t *testing.T, n int) {
		n &= math.MaxInt
		checkParser(t, config.ParseSize, map[string]int{config.FormatSize(n): n}, nil)
		checkParser(t, config.ParseDuration, map[string]time.Duration{config.FormatDuration(time.Duration(n)): time.Duration(n)}, nil)
	})
}

func FuzzParsers(f *testing.F) {
	for _, text := range []string{"", "8k", "1.5 ms", "^a,b[0-3]", "intra:1,2", "\xff", "^^"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := config.ParseAutoInf(text, config.ParseSize); err == nil && size < config.Auto {
			t.Errorf("size %d", size)
		}
		if d, err := config.ParseDuration(text); err == nil && d < 0 {
			t.Errorf("duration %v", d)
		}
		if list, err := config.ParseList(text); err == nil && slices.Contains(list.Names, "") {
			t.Errorf("an empty name in %q", list.Names)
		}
		if values, err := config.ParseKeyed(text, "z", "a", "b"); err == nil && len(values) != 2 {
			t.Errorf("values %q for two keys", values)
		}
	})
}
