package verbs

import (
	"fmt"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/gocx-project/gocx/ucs/status"
)

var lib struct {
	errnoLocation                                          Func
	getDeviceList, freeDeviceList, openDevice, closeDevice Func
	queryDevice, queryPort, queryGIDTable                  Func
	getAsyncEvent, ackAsyncEvent                           Func
	allocPD, deallocPD, regMR, regDMABufMR, deregMR        Func
	createChannel, destroyChannel, getCQEvent, ackCQEvents Func
	createCQ, destroyCQ, createSRQ, destroySRQ             Func
	createQP, modifyQP, destroyQP                          Func
}

// Load loads libibverbs, once. It comes before anything else in this package.
var Load = sync.OnceValue(func() error {
	return Bind("libibverbs.so.1", map[string]*Func{
		"__errno_location":         &lib.errnoLocation,
		"ibv_get_device_list":      &lib.getDeviceList,
		"ibv_free_device_list":     &lib.freeDeviceList,
		"ibv_open_device":          &lib.openDevice,
		"ibv_close_device":         &lib.closeDevice,
		"ibv_query_device":         &lib.queryDevice,
		"ibv_query_port":           &lib.queryPort,
		"_ibv_query_gid_table":     &lib.queryGIDTable,
		"ibv_get_async_event":      &lib.getAsyncEvent,
		"ibv_ack_async_event":      &lib.ackAsyncEvent,
		"ibv_alloc_pd":             &lib.allocPD,
		"ibv_dealloc_pd":           &lib.deallocPD,
		"ibv_reg_mr_iova":          &lib.regMR,
		"ibv_reg_dmabuf_mr":        &lib.regDMABufMR,
		"ibv_dereg_mr":             &lib.deregMR,
		"ibv_create_comp_channel":  &lib.createChannel,
		"ibv_destroy_comp_channel": &lib.destroyChannel,
		"ibv_get_cq_event":         &lib.getCQEvent,
		"ibv_ack_cq_events":        &lib.ackCQEvents,
		"ibv_create_cq":            &lib.createCQ,
		"ibv_destroy_cq":           &lib.destroyCQ,
		"ibv_create_srq":           &lib.createSRQ,
		"ibv_destroy_srq":          &lib.destroySRQ,
		"ibv_create_qp":            &lib.createQP,
		"ibv_modify_qp":            &lib.modifyQP,
		"ibv_destroy_qp":           &lib.destroyQP,
	})
})

// Bind loads a library permanently, and looks up functions in it.
func Bind(library string, functions map[string]*Func) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return fmt.Errorf("%w: %w", status.ErrUnsupported, err)
	}
	for name, function := range functions {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("%w: %s is too old: %w", status.ErrUnsupported, library, err)
		}
		*function = Func(address)
	}
	return nil
}
