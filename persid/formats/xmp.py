"""Writing Metadata Working Group (MWG) face regions into XMP sidecar files.

A sidecar is edited as a DOM, so its other properties, prefixes and comments are preserved.
"""

import glob
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from persid.core.errors import PersidError, UnreadableFileError
from persid.core.filesystem import replace_atomically
from persid.core.sample import Modality
from persid.media.image_decoder import read_stored_geometry
from persid.media.image_formats import RAW_SUFFIXES
from persid.media.media_type import detect_modality

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_MWG = "http://www.metadataworkinggroup.com/schemas/regions/"
_AREA = "http://ns.adobe.com/xmp/sType/Area#"
_DIMENSIONS = "http://ns.adobe.com/xap/1.0/sType/Dimensions#"
_PREFIXES = {_RDF: "rdf", _MWG: "mwg-rs", _AREA: "stArea", _DIMENSIONS: "stDim"}
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'

_MAX_SIDECAR_BYTES = 64 << 20
# The threshold is low because detectors differ in the extent of their boxes.
_MIN_SAME_FACE_IOU = 0.3


class Area(NamedTuple):
    """A rectangle's center and size, as fractions of the stored image before any rotation."""

    x: float
    y: float
    w: float
    h: float


class NamedFace(NamedTuple):
    """A person's face in a photo."""

    name: str
    box: Sequence[float]  # Left, top, width and height in the upright photo.


def write_face_regions(
    photo_path: Path, faces: Sequence[NamedFace], absent_people: Collection[str] = ()
) -> Path:
    """Add `faces` to the sidecar of the photo at `photo_path`, and return the sidecar's path.

    A face that already has a region keeps it. It gets the name only if it has none, or if persid
    wrote its current name. A name of `absent_people` that persid wrote is deleted, and its region
    stays. An unchanged sidecar is not rewritten, and one without a face is not created.
    """
    path = _find_sidecar(photo_path)
    if not (faces or _mentions_persid(path)):
        return path
    width, height, orientation = read_stored_geometry(photo_path)
    document = _read_sidecar(path)
    original_text = document.toxml()
    region_list = _ensure_region_list(document, width, height)
    existing_regions = [
        _get_struct(region_node) for region_node in _list_children(region_list, _RDF, "li")
    ]
    for stale_region in filter(_has_persid_name, existing_regions):
        if _get_property(stale_region, _MWG, "Name") in absent_people:
            _remove_property(stale_region, _MWG, "Name")
            _remove_property(stale_region, _MWG, "Description")
    for name, box in faces:
        area = _convert_box(box, width, height, orientation)
        region = max(existing_regions, key=lambda region: _compute_iou(region, area), default=None)
        if region is None or _compute_iou(region, area) < _MIN_SAME_FACE_IOU:
            region = _append_element(region_list, _RDF, "li", is_struct=True)
            _set_property(region, _MWG, "Type", "Face")
            fields = {key: f"{value:.6f}" for key, value in area._asdict().items()}
            _append_struct(region, "Area", _AREA, fields | {"unit": "normalized"})
        _set_region_name(region, name)
    if document.toxml() != original_text:
        _write_sidecar(path, document)
    return path


def _find_sidecar(photo_path: Path) -> Path:
    """Return the existing sidecar of `photo_path`, `a.jpg.xmp` or `a.xmp`, or a new one's path."""
    extensions = (".xmp", ".XMP")
    appended_paths = [photo_path.with_name(photo_path.name + extension) for extension in extensions]
    replaced_paths = [photo_path.with_suffix(extension) for extension in extensions]
    is_raw = photo_path.suffix.lower() in RAW_SUFFIXES
    if existing_path := next(filter(os.path.lexists, appended_paths), None):
        return existing_path
    existing_path = next(filter(os.path.lexists, replaced_paths), None)
    if existing_path and (is_raw or not _has_same_stem_image(photo_path)):
        return existing_path
    # Lightroom reads sidecars only for camera RAW files, and only under the shorter name.
    return replaced_paths[0] if is_raw else appended_paths[0]


def _has_same_stem_image(photo_path: Path) -> bool:
    siblings = photo_path.parent.glob(f"{glob.escape(photo_path.stem)}.*")
    return any(path != photo_path and detect_modality(path) is Modality.FACE for path in siblings)


def _mentions_persid(path: Path) -> bool:
    """Return whether the sidecar `path` may hold a name that persid wrote."""
    is_sidecar = path.is_file() and path.stat().st_size <= _MAX_SIDECAR_BYTES
    return is_sidecar and _describe_identification("").encode() in path.read_bytes()


def _read_sidecar(path: Path) -> minidom.Document:
    if not os.path.lexists(path):
        return minidom.parseString(_EMPTY_PACKET)
    if path.is_file() and path.stat().st_size <= _MAX_SIDECAR_BYTES:
        with suppress(ExpatError, LookupError, ValueError):
            document = minidom.parseString(path.read_bytes().rstrip(b"\0") or _EMPTY_PACKET)
            if document.getElementsByTagNameNS(_RDF, "RDF") and not document.doctype:
                return document
    raise UnreadableFileError(str(path), "not a valid XMP sidecar, so it was left unchanged")


def _write_sidecar(path: Path, document: minidom.Document) -> None:
    """Replace `path`, keeping its permissions, by which other programs may have access to it."""
    path = path.resolve()
    original_status = path.stat() if path.exists() else None
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(document.toxml("UTF-8") + b"\n")
    except PersidError as error:  # One read-only directory must not stop a batch.
        raise UnreadableFileError(str(path), f"not written: {error.__cause__}") from error
    if original_status:
        with suppress(OSError):  # FAT file systems have no permissions
            path.chmod(original_status.st_mode)
            shutil.chown(path, group=original_status.st_gid)


def _convert_box(box: Sequence[float], width: int, height: int, orientation: int) -> Area:
    """Return the area of `box`, clipped to the photo, with the EXIF `orientation` undone."""
    is_transposed = orientation in (5, 6, 7, 8)
    upright_size = (height, width) if is_transposed else (width, height)
    (left, right), (top, bottom) = (
        (max(0.0, start / size), min(1.0, (start + length) / size))
        for start, length, size in zip(box[:2], box[2:4], upright_size, strict=True)
    )
    area = Area((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    if is_transposed:
        area = Area(area.y, area.x, area.h, area.w)
    return area._replace(
        x=1 - area.x if orientation in (2, 3, 7, 8) else area.x,
        y=1 - area.y if orientation in (3, 4, 6, 7) else area.y,
    )


def _compute_iou(region: minidom.Element, area: Area) -> float:
    """Return the intersection over union of `area` and `region`, or 0 unless it is a face."""
    element = next(_list_children(region, _MWG, "Area"), None)
    if element is None or _get_property(region, _MWG, "Type") not in ("Face", ""):
        return 0.0
    with suppress(ValueError, ZeroDivisionError):
        other_area = Area(
            *(float(_get_property(_get_struct(element), _AREA, key)) for key in "xywh")
        )
        width, height = (
            max(0.0, min(size, other_size, (size + other_size) / 2 - abs(distance)))
            for distance, size, other_size in (
                (area.x - other_area.x, area.w, other_area.w),
                (area.y - other_area.y, area.h, other_area.h),
            )
        )
        return width * height / (area.w * area.h + other_area.w * other_area.h - width * height)
    return 0.0


def _set_region_name(region: minidom.Element, name: str) -> None:
    """Name `region`, unless a person or another program has named it."""
    current_name = _get_property(region, _MWG, "Name")
    description = _get_property(region, _MWG, "Description")
    is_persid_name = _has_persid_name(region)
    if current_name != name and (is_persid_name or not current_name):
        _set_property(region, _MWG, "Name", name)
        if is_persid_name or not description:
            _set_property(region, _MWG, "Description", _describe_identification(name))


def _has_persid_name(region: minidom.Element) -> bool:
    """Return whether persid wrote the current name of `region`."""
    description = _get_property(region, _MWG, "Description")
    return description == _describe_identification(_get_property(region, _MWG, "Name"))


def _describe_identification(name: str) -> str:
    return f"Identified by persid as {name}"


def _ensure_region_list(document: minidom.Document, width: int, height: int) -> minidom.Element:
    """Return the array of regions in `document`, creating whichever of its parents are missing."""
    root = document.getElementsByTagNameNS(_RDF, "RDF")[0]
    descriptions = list(_list_children(root, _RDF, "Description"))
    regions = next(
        (child for parent in descriptions for child in _list_children(parent, _MWG, "Regions")),
        None,
    )
    if regions is None:
        description = _append_element(root, _RDF, "Description")
        # XMP requires every top-level description to have the same subject.
        subject = descriptions[0].getAttributeNS(_RDF, "about") if descriptions else ""
        description.setAttributeNS(_RDF, _qualify_name(description, _RDF, "about"), subject)
        regions = _append_element(description, _MWG, "Regions", is_struct=True)
    elif not _list_elements(regions) and not regions.hasAttributeNS(_RDF, "parseType"):
        regions.setAttributeNS(_RDF, _qualify_name(regions, _RDF, "parseType"), "Resource")
    regions = _get_struct(regions)
    if next(_list_children(regions, _MWG, "AppliedToDimensions"), None) is None:
        dimensions = {"w": str(width), "h": str(height), "unit": "pixel"}
        _append_struct(regions, "AppliedToDimensions", _DIMENSIONS, dimensions)
    region_list = next(_list_children(regions, _MWG, "RegionList"), None)
    if region_list is None:
        region_list = _append_element(regions, _MWG, "RegionList")
    arrays = _list_elements(region_list)  # An rdf:Bag, or in files from Apple, an rdf:Seq.
    return arrays[0] if arrays else _append_element(region_list, _RDF, "Bag")


def _list_elements(parent: minidom.Element) -> list[minidom.Element]:
    return [child for child in parent.childNodes if isinstance(child, minidom.Element)]


def _list_children(parent: minidom.Element, namespace: str, name: str) -> Iterator[minidom.Element]:
    children = _list_elements(parent)
    return (
        child for child in children if (child.namespaceURI, child.localName) == (namespace, name)
    )


def _get_struct(element: minidom.Element) -> minidom.Element:
    """Return the node that holds the fields of `element`; RDF allows a nested description."""
    return next(_list_children(element, _RDF, "Description"), element)


def _get_property(struct: minidom.Element, namespace: str, name: str) -> str:
    """Return a simple field of `struct`, which RDF allows as an element or an attribute."""
    for child in _list_children(struct, namespace, name):
        return "".join(node.data for node in child.childNodes if isinstance(node, minidom.Text))
    return struct.getAttributeNS(namespace, name)


def _set_property(struct: minidom.Element, namespace: str, name: str, value: str) -> None:
    """Set a simple field of `struct`, in the form that RDF allows for it."""
    element = next(_list_children(struct, namespace, name), None)
    if element is None and not struct.hasAttributeNS(_RDF, "parseType"):
        struct.setAttributeNS(namespace, _qualify_name(struct, namespace, name), value)
        return
    if element is None:
        element = _append_element(struct, namespace, name)
    for child in list(element.childNodes):
        element.removeChild(child)
    element.appendChild(_get_document(struct).createTextNode(value))


def _remove_property(struct: minidom.Element, namespace: str, name: str) -> None:
    for child in list(_list_children(struct, namespace, name)):
        struct.removeChild(child)
    if struct.hasAttributeNS(namespace, name):
        struct.removeAttributeNS(namespace, name)


def _append_struct(
    parent: minidom.Element, name: str, field_namespace: str, fields: Mapping[str, str]
) -> None:
    struct = _append_element(parent, _MWG, name)
    for field_name, value in fields.items():
        _set_property(struct, field_namespace, field_name, value)


def _append_element(
    parent: minidom.Element, namespace: str, name: str, *, is_struct: bool = False
) -> minidom.Element:
    element = _get_document(parent).createElementNS(namespace, f"{_PREFIXES[namespace]}:{name}")
    parent.appendChild(element)
    _qualify_name(element, namespace, name)
    if is_struct:
        element.setAttributeNS(_RDF, _qualify_name(element, _RDF, "parseType"), "Resource")
    return element


def _qualify_name(element: minidom.Element, namespace: str, name: str) -> str:
    """Return `name` with the prefix of `namespace`, which is declared on `element` if necessary."""
    declaration = f"xmlns:{_PREFIXES[namespace]}"
    scope: object = element
    while isinstance(scope, minidom.Element) and not scope.hasAttribute(declaration):
        scope = scope.parentNode
    if not isinstance(scope, minidom.Element) or scope.getAttribute(declaration) != namespace:
        element.setAttribute(declaration, namespace)
    return f"{_PREFIXES[namespace]}:{name}"


def _get_document(element: minidom.Element) -> minidom.Document:
    assert element.ownerDocument is not None
    return element.ownerDocument
