package info

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/all"
)

// connectTimeout is generous, since both ends are in this process.
const connectTimeout = 10 * time.Second

// explanations hold the results of ucp's Explain methods.
type explanations struct {
	Context  string `json:"context,omitzero"`
	Worker   string `json:"worker,omitzero"`
	Endpoint string `json:"endpoint,omitzero"`

	Allocation *allocation `json:"allocation,omitzero"`
}

var deviceTypes = map[string]uct.Reach{"self": uct.Process, "shm": uct.Host, "net": uct.Network}

func (e *explanations) explain(ctx context.Context, o *options) error {
	config := ucp.Config{Components: all.Components()}
	if reach, limited := deviceTypes[o.deviceType]; limited {
		config.Transports = transportsOf(reach)
	}
	c, err := ucp.Open(config)
	if err != nil {
		return err
	}
	defer closeIgnoringError(c)
	if o.context {
		e.Context = c.Explain()
	}
	if o.allocation != nil {
		if e.Allocation, err = allocate(c, *o.allocation); err != nil {
			return err
		}
	}
	if !o.worker && !o.endpoint {
		return nil
	}
	w, err := c.NewWorker(ucp.WorkerConfig{Name: "info"})
	if err != nil {
		return err
	}
	defer closeIgnoringError(w)
	if o.worker {
		e.Worker = w.Explain()
	}
	if o.endpoint {
		err = e.explainEndpoint(ctx, c, w, config, o)
	}
	return err
}

// explainEndpoint connects w to itself or to a second worker, which simulates a
// remote peer by enabling only network transports.
func (e *explanations) explainEndpoint(ctx context.Context, c *ucp.Context, w *ucp.Worker, config ucp.Config, o *options) (err error) {
	peer := w
	peerContext := c
	if o.placement != "self" || o.address.IsValid() {
		if o.placement == "inter" {
			config.Transports = transportsOf(uct.Network)
		}
		config.Logger = zap.NewNop() // its warnings would repeat the first context's
		if peerContext, err = ucp.Open(config); err != nil {
			return err
		}
		defer closeIgnoringError(peerContext)
		if peer, err = peerContext.NewWorker(ucp.WorkerConfig{Name: "peer"}); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ep, err := connect(ctx, w, peer, o.address)
	if err != nil {
		return err
	}
	defer closeIgnoringError(ep)
	e.Endpoint = ep.Explain()
	if e.Allocation != nil {
		return e.Allocation.tryMapping(peerContext, ep)
	}
	return nil
}

// connect goes through a listener on ip if that is valid, and by the peer's address if not.
func connect(ctx context.Context, w, peer *ucp.Worker, ip netip.Addr) (*ucp.Endpoint, error) {
	if !ip.IsValid() {
		address, err := peer.Address()
		if err != nil {
			return nil, err
		}
		return w.Connect(ctx, address)
	}
	listener, err := peer.Listen(netip.AddrPortFrom(ip, 0).String())
	if err != nil {
		return nil, err
	}
	// The peer's context closes the listener and what it accepts; Dial reports any failure.
	go func() { _, _ = listener.Accept(ctx) }()
	return w.Dial(ctx, listener.Addr().String())
}

// transportsOf returns a transport list for one reach. It names those to leave
// out, so that a transport that cannot be opened still gives its own reason.
func transportsOf(reach uct.Reach) string {
	var others []string
	for _, component := range all.Components() {
		if slices.ContainsFunc(probeTransport(component, nil).Domains, func(d domain) bool { return d.reach != reach }) {
			others = append(others, `\`+component.Name())
		}
	}
	return "^" + strings.Join(others, ",")
}

// closeIgnoringError is for objects that sent nothing, and so cannot lose data.
func closeIgnoringError(object io.Closer) { _ = object.Close() }

func (e *explanations) print(p *page) {
	for _, section := range [][2]string{{"UCP context", e.Context}, {"UCP worker", e.Worker}, {"UCP endpoint", e.Endpoint}} {
		if title, text := section[0], section[1]; text != "" {
			p.addHeading(title)
			p.addBlock(text)
		}
	}
	if e.Allocation != nil {
		e.Allocation.print(p)
	}
}
