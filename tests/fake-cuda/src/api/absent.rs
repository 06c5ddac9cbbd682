//! Functions that `cuda-core` insists on finding, and that this driver does not simulate.

exports! {
    fn cuCtxFromGreenCtx@2000 | cuDevResourceGenerateDesc@2000 | cuGraphChildGraphNodeGetGraph@2000
        | cuGraphExecUpdate_v2@2000 | cuGraphInstantiateWithParams@2000 | cuGraphNodeFindInClone@2000
        | cuGraphNodeSetParams@2000 | cuGraphReleaseUserObject@2000 | cuGraphRetainUserObject@2000
        | cuGraphicsUnmapResources@2000 | cuGraphicsUnregisterResource@2000 | cuGreenCtxCreate@2000
        | cuGreenCtxDestroy@2000 | cuGreenCtxStreamCreate@2000 | cuIpcOpenEventHandle@2000
        | cuLibraryLoadFromFile@2000 | cuLinkDestroy@2000 | cuMemAddressFree@2000
        | cuMemAddressReserve@2000
        | cuMemImportFromShareableHandle@2000 | cuMemPoolImportFromShareableHandle@2000
        | cuMemPoolImportPointer@2000 | cuMemPoolSetAccess@2000 | cuMemSetAccess@2000
        | cuMipmappedArrayGetLevel@2000 | cuStreamCreateWithPriority@2000 | cuSurfObjectCreate@2000
        | cuSurfObjectDestroy@2000 | cuTexObjectCreate@2000 | cuTexObjectDestroy@2000 | cuUserObjectCreate@2000
        | cuUserObjectRelease@2000 () {
        Err(super::status::NOT_SUPPORTED)
    }
}
