package ucp

import (
	"go/build"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/rma"
)

// haveOneLayout reports whether a value of the public type can be read as one of the internal type.
func haveOneLayout(public, internal reflect.Type) bool {
	switch {
	case public == internal:
		return true
	case public.Kind() != internal.Kind():
		return false
	case public.Kind() == reflect.Pointer: // to a struct that starts with the internal one
		return public.Elem().Field(0).Type == internal.Elem()
	case public.Kind() != reflect.Struct:
		return public.Size() == internal.Size()
	case public.NumField() == 1:
		return haveOneLayout(public.Field(0).Type, internal)
	case public.NumField() != internal.NumField():
		return false
	}
	for i := range public.NumField() {
		if !haveOneLayout(public.Field(i).Type, internal.Field(i).Type) {
			return false
		}
	}
	return true
}

func TestConvertedTypesHaveOneLayout(t *testing.T) {
	for public, internal := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[*Endpoint](): reflect.TypeFor[*lane.Conn](),
		reflect.TypeFor[Info]():      reflect.TypeFor[request.Info](),
		reflect.TypeFor[Message]():   reflect.TypeFor[am.Message](),
		reflect.TypeFor[Buffer]():    reflect.TypeFor[datatype.Buffer](),
		reflect.TypeFor[Piece]():     reflect.TypeFor[rma.Piece](),
	} {
		if !haveOneLayout(public, internal) {
			t.Errorf("%v and %v differ in layout", public, internal)
		}
	}
	if haveOneLayout(reflect.TypeFor[Piece](), reflect.TypeFor[request.Info]()) {
		t.Error("the check accepts unrelated types")
	}
}

// packageLevels lists the internal packages from the lowest up. Each may import only those on earlier lines.
var packageLevels = []string{
	"wire match credit rcache wireup sched",
	"proto stats region",
	"settings datatype",
	"lane",
	"request",
	"staging",
	"transfer",
	"tag am stream rma",
}

func TestInternalImportsPointDown(t *testing.T) {
	const module = "github.com/gocx-project/gocx/"
	var lower []string
	for _, level := range packageLevels {
		for name := range strings.FieldsSeq(level) {
			pkg, err := build.ImportDir(path.Join("internal", name), 0)
			if err != nil {
				t.Fatal(err)
			}
			for _, imported := range pkg.Imports {
				if strings.HasPrefix(imported, module+"ucp") && !slices.Contains(lower, path.Base(imported)) {
					t.Errorf("%s imports %s, which is not below it", name, imported)
				}
				if strings.HasPrefix(imported, module+"uct/") && name != "settings" {
					t.Errorf("%s imports the transport %s", name, imported)
				}
			}
		}
		lower = append(lower, strings.Fields(level)...)
	}
}
