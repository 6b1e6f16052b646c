"""The HTTP and WebSocket routes of the page."""

import json
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from anyio import move_on_after, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket, WebSocketDisconnect

from irisrcnn.core.errors import IrisError
from irisrcnn.demo.archive import build_archive
from irisrcnn.demo.examples import load_example, render_preview
from irisrcnn.demo.files import FileStore
from irisrcnn.demo.jobs import Job
from irisrcnn.demo.models import load_model
from irisrcnn.demo.security import SameOriginMiddleware
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import Json
from irisrcnn.demo.webcam import WebcamSession
from irisrcnn.demo.workspace import Workspace
from irisrcnn.eye.table import COLUMNS
from irisrcnn.models.sessions import DEVICES
from irisrcnn.pupillometry.options import IRIS_MM

SCORES_PATH = Path(__file__).with_name("scores.json")
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_STATE_INTERVAL_SECONDS = 0.1
# The methods of Workspace that the page may call directly.
_WORKSPACE_COMMANDS = (
    "add_files",
    "fail_upload",
    "set_slot",
    "stop_files",
    "resume_files",
    "remove_files",
    "restore_removed",
    "discard_removed",
)

# Windows may register scripts as plain text, which a browser refuses to run.
mimetypes.add_type("text/javascript", ".js")


class Demo:
    """The ASGI application `app`, with a Workspace for each browser.

    Args:
        model_names: The models on offer. A new workspace starts with the first.
        device: The device that a new workspace starts with.
    """

    def __init__(self, model_names: Sequence[str], device: str):
        self.store = FileStore()
        self._model_names = model_names
        self._default_model = load_model(model_names[0], device)
        self._workspaces: dict[str, Workspace] = {}
        routes = [
            WebSocketRoute("/state", self._stream_state),
            WebSocketRoute("/webcam", self._stream_webcam),
            Route("/commands/{name}", self._run_command, methods=["POST"]),
            Route("/files/{file_id}", self._receive_upload, methods=["PUT"]),
            Route("/jobs/{job_id}/frames/{frame_number:int}", self._get_view),
            Route("/jobs/{job_id}/trace", self._get_trace),
            Route("/previews/{name}", _get_preview),
            Route("/results.zip", self._download_archive),
            Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True)),
        ]
        self.app = Starlette(
            routes=routes,
            middleware=[Middleware(SameOriginMiddleware)],
            exception_handlers=dict.fromkeys((IrisError, ClientDisconnect), _build_error_response),
        )

    def close(self) -> None:
        """Stop all jobs."""
        self.store.close()

    async def _stream_state(self, socket: WebSocket) -> None:
        """Send the workspace's state whenever it changes, with the changed file summaries."""
        workspace = self._get_workspace(socket)
        await socket.accept()
        settings = {"settings": self._build_settings()}
        sent_state: Json = {}
        sent_summaries: Json = {}
        try:
            while True:
                summaries = {file.id: file.build_summary() for file in workspace.list_files()}
                state = workspace.build_state()
                changed_files = {
                    file_id: summary
                    for file_id, summary in summaries.items()
                    if summary != sent_summaries.get(file_id)
                }
                if changed_files or state != sent_state:
                    await socket.send_json(state | settings | {"changed_files": changed_files})
                    sent_state, sent_summaries, settings = state, summaries, {}
                # The page sends nothing, so this waits for the interval or for a disconnect.
                with move_on_after(_STATE_INTERVAL_SECONDS):
                    await socket.receive_text()
        except WebSocketDisconnect:
            pass
        finally:
            workspace.close_tab(socket.query_params.get("tab_id", ""))

    async def _stream_webcam(self, socket: WebSocket) -> None:
        session = await to_thread.run_sync(WebcamSession, self._get_workspace(socket).model)
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                async for message in socket.iter_text():
                    await socket.send_json(await to_thread.run_sync(session.process_frame, message))
            except IrisError as error:
                await socket.send_json({"error": str(error)})

    async def _run_command(self, request: Request) -> Response:
        """Run a command with the JSON body as its keyword arguments."""
        workspace, name = self._get_workspace(request), request.path_params["name"]
        parameters = await request.json()
        result: Any = None
        if name == "set_model":
            await self._set_model(workspace, **parameters)
        elif name == "add_example":
            result = await _add_example(workspace, **parameters)
        elif name in _WORKSPACE_COMMANDS:
            result = getattr(workspace, name)(**parameters)
        else:
            raise IrisError(f"unknown command {name!r}")
        workspace.revision += 1
        return JSONResponse({"revision": workspace.revision, "result": result})

    async def _set_model(self, workspace: Workspace, name: str, device: str) -> None:
        if name not in self._model_names:
            raise IrisError(f"the model {name!r} is not offered; start the demo with it as --model")
        try:
            workspace.set_model(await to_thread.run_sync(load_model, name, device))
        except IrisError as error:
            current = f"{workspace.model.name} on {workspace.model.segmenter.device}"
            raise IrisError(f"{error}. The demo still uses {current}.") from None

    async def _receive_upload(self, request: Request) -> Response:
        workspace = self._get_workspace(request)
        file = workspace.files_by_id.get(request.path_params["file_id"])
        if file is None:
            raise HTTPException(404)
        content_length = request.headers.get("content-length")
        if content_length != str(file.size):
            raise IrisError(f"{file.name}: Content-Length is {content_length}, not {file.size}")
        content = BytesIO()
        async for chunk in request.stream():
            content.write(chunk)
        upload = Upload(file.name, content.getvalue())
        # Probing a large file takes time, so cache the answer outside the event loop.
        await to_thread.run_sync(lambda: upload.is_video)
        workspace.receive_upload(file.id, upload)
        return JSONResponse({})

    async def _get_view(self, request: Request) -> Response:
        view = self._get_job(request).get_view(request.path_params["frame_number"])
        return Response(view, media_type="application/json")

    async def _get_trace(self, request: Request) -> Response:
        return Response(self._get_job(request).trace_view, media_type="application/json")

    async def _download_archive(self, request: Request) -> Response:
        archive = await to_thread.run_sync(build_archive, self._get_workspace(request).list_files())
        headers = {
            "Content-Disposition": 'attachment; filename="irisrcnn-results.zip"',
            "Content-Length": str(len(archive)),
        }
        return StreamingResponse(archive, headers=headers, media_type="application/zip")

    def _build_settings(self) -> Json:
        return {
            "models": self._model_names,
            "devices": DEVICES,
            "columns": COLUMNS,
            "iris_mm": IRIS_MM,
            "scores": json.loads(SCORES_PATH.read_bytes()),
        }

    def _get_workspace(self, connection: HTTPConnection) -> Workspace:
        session_id = connection["session_id"]
        if session_id not in self._workspaces:
            self._workspaces[session_id] = Workspace(self.store, self._default_model)
        return self._workspaces[session_id]

    def _get_job(self, request: Request) -> Job:
        for file in self._get_workspace(request).files_by_id.values():
            if file.job.id == request.path_params["job_id"]:
                return file.job
        raise HTTPException(404)


async def _add_example(workspace: Workspace, name: str, slot_indices: Sequence[int] = ()) -> str:
    """Add the files of an example that are not listed yet. Return the id of its first file."""
    uploads = await to_thread.run_sync(load_example, name)
    descriptions = [
        {"id": f"{name}-{index}", "name": upload.name, "size": len(upload.content)}
        for index, upload in enumerate(uploads)
    ]
    accepted_ids = workspace.add_files(descriptions, "", slot_indices)
    for description, upload in zip(descriptions, uploads, strict=True):
        if description["id"] in accepted_ids:
            workspace.receive_upload(str(description["id"]), upload)
    return str(descriptions[0]["id"])


def _get_preview(request: Request) -> Response:
    return Response(render_preview(request.path_params["name"]), media_type="image/jpeg")


def _build_error_response(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 400)
