package staging

import (
	"testing"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
